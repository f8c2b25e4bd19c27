"""`stack has python()` and `count_by="stack"`, in the kernel and on recordings, against what `traceback` saw."""

import fnmatch
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.errors import Notice
from tests.faults import fresh_pages, touch
from tests.python.interpreters import PROVOKE, places, provoke, python, reported, stacks_at

host = pytest.mark.needs("host")

PATTERNS = [
    ("Handler.*",),
    ("Handler.get",),
    ("*.<locals>.inner",),
    ("caf?",),
    ("[!a-z<A-Z]?",),
    ("[\u4e00-\u5fff]*", "\u6587\u4ef6.py"),
    ("*\U00020001", "/?.py"),
    ("f1[0-2]?", "g1?5.py"),
    ("*", "*/asyncio/*"),
    ("*", "subclass.py"),
    ("n*", "x.py"),
]


def has(name, file=None):
    return f"stack has python('{name}'" + (f", '{file}')" if file else ")")


def matching(expected, name, file="*"):
    def matches(frame):
        path = frame[1] if "/" in file else frame[1].rpartition("/")[2]
        return fnmatch.fnmatchcase(frame[0], name) and fnmatch.fnmatchcase(path, file)

    return {fault for fault, frames in expected.items() if any(map(matches, frames))}


def faults(recording, expected):
    return set(zip(recording["pid"].tolist(), recording["addr"].tolist(), strict=True)) & expected.keys()


@pytest.mark.kernel
def test_a_filter_and_counts_on_this_kernel(tmp_path):
    where = has("*g?t", "provoke.py")
    recording, expected = provoke(
        tmp_path,
        [sys.executable, "-S"],
        ["calls"],
        where=where,
        stacks="mixed",
        count_by=["addr", "stack"],
        fields=[],
    )
    counts = {row.addr: row.stack for row in recording.counts}
    wanted = matching(expected, "*get")
    assert {fault for fault in expected if fault[1] in counts} == wanted
    assert all(
        places(f for f in counts[fault[1]] if f.kind == "python") == expected[fault] for fault in wanted
    )


@host
@pytest.mark.parametrize("version", ["3.11", "3.14t"])
def test_patterns_match_as_fnmatch_does(tmp_path, version):
    """One run has every pattern as a column, so the kernel and the recording judge the very same samples."""
    columns = [has(*pattern) for pattern in PATTERNS]
    scenes = ["calls", "coroutines", "unicode", "reuse"]
    recording, expected = provoke(tmp_path, [python(version)], scenes, fields=["addr", *columns])
    for pattern, column in zip(PATTERNS, columns, strict=True):
        wanted = matching(expected, *pattern)
        assert 0 < len(wanted) < len(expected), pattern
        offline = recording.where(column)
        assert faults(offline, expected) == wanted, pattern
        assert (
            offline["addr"].tolist() == recording["addr"][np.ma.filled(recording[column], 0) == 1].tolist()
        ), pattern


@host
def test_a_filter_needs_no_stacks_to_be_recorded(tmp_path):
    where = "stack has {python('Handler.get'), python('Handler.value')} and not stack has python('Handler.__init__')"
    recording, expected = provoke(tmp_path, [python("3.13")], ["calls"], where=where, stacks=False)
    assert faults(recording, expected) == matching(expected, "Handler.get") | matching(
        expected, "Handler.value"
    )
    assert recording.stats.filtered > 500 and recording.stats.undecided == 0
    with pytest.raises(pb.FilterError, match="was not recorded"):
        recording.where(where)


@host
def test_nothing_of_python_is_loaded_unless_asked_for():
    with pb.Profiler("page-faults", pb.Thread(), stacks=True) as profiler:
        assert not profiler._session.collector.interpreters.in_use
        profiler.set_filter(has("f"))
        assert profiler._session.collector.interpreters.in_use


@host
def test_a_filter_can_come_later():
    memory = fresh_pages(50)

    def wanted():
        touch(memory, 0, 30)

    def unwanted():
        touch(memory, 30, 50)

    with pb.Profiler("page-faults", period=1, where="addr == 1") as profiler:
        where = f"addr in $memory and {has('*wanted')} and not {has('*unwanted')}"
        profiler.set_filter(where, {"memory": memory})
        wanted()
        assert profiler.stats.kept == 30
        unwanted()
    stats = profiler.stats
    assert (stats.kept, stats.undecided) == (30, 0) and stats.seen == stats.kept + stats.filtered >= 50


@host
def test_a_truncated_stack_leaves_the_answer_unknown(tmp_path):
    where = "not " + has("too_deep")
    recording, expected = provoke(tmp_path, [python("3.12")], ["too_deep"], fields=["addr", where])
    [row] = [row for row in recording if (row.pid, row.addr) in expected]
    assert row[where] is None
    assert not faults(recording.where(where), expected) and not faults(
        recording.where(has("too_deep")), expected
    )


@host
@pytest.mark.parametrize("kind", ["python", "mixed"])
def test_counts_by_stack(tmp_path, kind):
    report = tmp_path / "report.json"
    command = pb.Command([python("3.12"), PROVOKE, str(report), "calls", "deep", "fork"])
    # Only the pages that the program provokes are faulted by this function of the mmap module.
    where = "stack has symbol('mmap_ass_subscript', $module) and addr in mapping('[anon]')"
    [module] = Path(python("3.12")).parents[1].glob("lib/python3.12/lib-dynload/mmap.*")
    recording = pb.record(
        "page-faults",
        command,
        period=1,
        stacks=kind,
        count_by="stack",
        where=where,
        params={"module": str(module)},
    )
    counted = Counter()
    for row in recording.counts:
        assert ({frame.kind for frame in row.stack} == {"python"}) == (kind == "python")
        counted[tuple(places(frame for frame in row.stack if frame.kind == "python"))] += row.count
    assert counted == Counter(map(tuple, reported(report).values()))
    assert recording.counts.top("function") == [("touch", counted.total())]


def test_asking_for_native_frames_that_were_left_out_gives_a_notice():
    command = pb.Command([sys.executable, "-c", "b'x' * (8 << 20)"])
    recording = pb.record("page-faults", command, period=1, stacks="python", where="stack has python('*')")
    with pytest.warns(Notice, match='record with stacks="mixed"'):
        assert len(recording.where("stack has symbol('Py_BytesMain')")) == 0 < len(recording)


@host
def test_a_qualified_name_in_3_10_gives_a_notice(tmp_path):
    with pytest.warns(Notice, match="Python 3.10 does not keep the qualified names"):
        recording, expected = provoke(tmp_path, [python("3.10")], ["calls"], where=has("Handler.*"))
    assert not stacks_at(recording, expected)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("ip in python('f')", r"For example: stack has python\('Handler"),
        ("stack has python()", "For example"),
        ("stack has python('a', 'b', 'c')", "For example"),
        ("stack has python(f)", "takes a name in quotes"),
        (has("x" * 256), "can have 255 characters"),
        (has("".join(chr(0x4E00 + 2 * i) for i in range(64))), "63 different characters"),
    ],
)
def test_bad_patterns(where, message):
    with pytest.raises(pb.FilterError, match=message):
        pb.Profiler("page-faults", where=where)
