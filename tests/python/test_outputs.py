"""Python's frames in every output, and in a perf.data that is read far from where it was made."""

import json
import re
import sys
from collections import Counter

import pyarrow.parquet
import pytest

import pyperfbpf as pb
from pyperfbpf.errors import FormatError, Notice
from tests.cli.running import run
from tests.formats.consumers import pprof
from tests.formats.perfdata.tools import perf_named, script
from tests.python.interpreters import PROVOKE, assert_same, provoke, python, reported
from tests.support import workload

pytestmark = pytest.mark.needs("host")


@pytest.fixture(scope="module")
def provoked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("provoked")
    recording, expected = provoke(folder, [python("3.13")], ["calls", "unicode"], stacks="mixed")
    return recording.where("addr in $pages", {"pages": {address for _, address in expected}}), expected


@pytest.mark.parametrize("kind", ["python", "mixed"])
def test_a_streamed_file_brings_them_back_and_perf_opens_it(tmp_path, kind):
    streamed, again = tmp_path / "streamed.data", tmp_path / "again.data"
    _, expected = provoke(
        tmp_path, [python("3.12")], ["unicode", "long_code", "reuse", "fork"], stacks=kind, output=streamed
    )
    loaded = pb.load(streamed)
    loaded.save(again)
    for recording in (loaded, pb.load(again)):
        assert_same(recording, expected, mixed=kind == "mixed")
    assert len(loaded.where("stack has python('in_child_')")) >= 1
    for version in ("6.1", "6.12"):
        assert len(script(perf_named(version), streamed, "tid,addr", "-G")) == len(loaded)


def test_a_damaged_note_is_an_error(tmp_path, provoked):
    provoked[0].save(path := tmp_path / "x.data")
    path.write_bytes(
        path.read_bytes()
        .replace(b'["python",[["', b'["python",[["-z', 1)
        .replace(b'provoke.py",', b'provoke.",', 1)
    )
    with pytest.raises(FormatError, match="Python's code objects is corrupt"):
        pb.load(path)


def test_top_by_function_and_line(provoked):
    recording, expected = provoked
    leaves = [frames[0] for frames in expected.values()]
    assert dict(recording.top("function")) == Counter(name for name, _, _ in leaves)
    assert dict(recording.top("line")) == Counter(f"{file}:{line}" for _, file, line in leaves)
    assert recording.top("symbol")[0][0].startswith("mmap_ass_subscript")


def test_without_python_frames_they_are_those_of_ip():
    recording = pb.record("cpu-clock:u", pb.Command([workload("burn.c"), "100"]), frequency=999)
    assert recording.top("function") == recording.top("symbol")
    assert any(re.search(r"burn\.c:\d+$", line) for line, _ in recording.top("line"))


def test_folded(tmp_path, provoked):
    provoked[0].save(path := tmp_path / "x.folded")
    lines = [line.rpartition(" ") for line in path.read_text().splitlines()]
    inner = [
        int(weight)
        for stack, _, weight in lines
        if ";calls;Handler.get;Handler.get.<locals>.inner;touch;" in stack
    ]
    assert sum(inner) == 20
    assert any(";\u51fd\u6570;touch;" in stack for stack, _, _ in lines)


def test_pprof_has_files_and_lines(tmp_path, provoked):
    recording, expected = provoked
    recording.save(path := tmp_path / "x.pb.gz")
    name, file, line = next(frames[1] for frames in expected.values() if frames[1][0] == "Handler.value")
    assert re.search(
        rf" 20 .* {name} {re.escape(file)}:{line}\n", pprof(path, "-top", "-lines", "-nodefraction=0")
    )


def test_parquet(tmp_path, provoked):
    recording, expected = provoked
    recording.save(path := tmp_path / "x.parquet")
    rows = pyarrow.parquet.read_table(path).to_pylist()
    plain = [row for row in rows if all(file == PROVOKE for _, file, _ in expected[row["pid"], row["addr"]])]
    assert len(plain) > 60
    for row in plain:
        frames = [(f["symbol"], f["file"], f["line"]) for f in row["stack"] if f["module"] == "[python]"]
        assert frames == expected[row["pid"], row["addr"]]


def test_the_page_tells_namesakes_apart(tmp_path, provoked):
    provoked[0].save(path := tmp_path / "x.html")
    [profile] = json.loads(re.search(r'application/json">(.*?)</script>', path.read_text())[1])["profiles"]
    functions = set(zip(*(profile["functions"][part] for part in ("name", "module", "kind")), strict=True))
    assert {("<module>", "provoke.py", "python"), ("<module>", "subclass.py", "python")} <= functions


def test_the_command_line(tmp_path):
    report, data = tmp_path / "report.json", tmp_path / "x.data"
    record = ["record", "-e", "page-faults", "-c", "1", "-d", "-o", data]
    command = ["--", sys.executable, PROVOKE, report, "generators"]
    assert "--call-graph mixed" in run(*record, "-g", *command).stderr
    assert "--call-graph" not in run(*record, "-g", "--", "true").stderr
    report.unlink()
    assert "--call-graph" not in run(*record, "--call-graph", "mixed", *command).stderr

    expected = reported(report)
    where = f"addr in {{{', '.join(str(address) for _, address in expected)}}}"
    _, file, line = next(iter(expected.values()))[0]

    def rows(key):
        return json.loads(run("report", data, "--where", where, "--by", key, "--json").stdout)["tables"][0][
            "rows"
        ]

    assert [(row["key"], row["samples"]) for row in rows("line")] == [(f"{file}:{line}", len(expected))]
    functions = {row["key"]: (row["share"], row["total_share"]) for row in rows("function")}
    assert (functions["touch"], functions["generators"]) == ((1, 1), (0, 1)) and "Py_RunMain" not in functions


TOUCH = """import mmap
memory = mmap.mmap(-1, 100 * mmap.PAGESIZE)
def touch():
    for page in range(100): memory[page * mmap.PAGESIZE] = 1
touch()
"""


def touched(stacks):
    command = pb.Command([sys.executable, "-c", TOUCH])
    return pb.record("page-faults", command, period=1, where="stack has python('touch')", stacks=stacks)


def test_reports_of_python_stacks_alone(tmp_path):
    recording = touched("python")
    recording.save(data := tmp_path / "x.data")

    def table(*options):
        [table] = json.loads(run("report", data, "--json", *options).stdout)["tables"]
        return table["by"], [(row["key"], row["share"], row["total_share"]) for row in table["rows"]]

    assert table() == (["function"], [("touch", 1, 1), ("<module>", 0, 1)])
    assert table("--by", "symbol")[1][0][0] == recording.top("symbol")[0][0] != "touch"
    by, rows = table("--by", "line", "--children")
    assert (by, sorted(rows)) == (["line"], [("<string>:4", 1, 1), ("<string>:5", 0, 1)])
    text = run("report", data, "--by", "line,comm", "--children").stdout
    assert re.search(r"(?m)^ +0.00% +100.00% +0 +<string>:5 +python", text)
    assert "+0.00%" in run("diff", data, data, "--by", "comm", "--children").stdout
    with pytest.warns(Notice, match="Did you mean `/"):
        recording.where("module == $name", {"name": recording["module"][0].rpartition("/")[2]})


def test_stacks_of_two_runs_are_compared_by_name():
    [change] = touched("python").diff(touched("python"), by="stack")
    assert change == ("<module>;touch", 1, 1, 0)
    changes = touched(True).diff(touched(True), by=["stack", "comm"])
    assert changes[0].key[0].startswith("_start;") and max(map(abs, changes["change"])) < 0.1


def test_joining_with_python_stacks_leaves_native_ones_whole():
    native = touched(True)
    joined = pb.concat([native, touched("python")])
    assert joined["stack"][: len(native)].tolist() == native["stack"].tolist()
