"""The release's commands, flags and JSON keys."""

import re

import pytest

from tests.cli.running import run, run_json
from tests.release.contents import FILES, STATS

# Commas part the options. A flag that takes a value ends in "=", and the flags of one option stand together.
COMMANDS = {
    "record": """-e --event=, -c --count=, -F --freq=, --where --filter=, --where-file=, -d --data, --fields=, -g,
        --call-graph=, --inside=, --count-by=, --program=, --limit=, --duration=, -m --mmap-pages=, -o --output=,
        --switch-output=, --json, -p --pid=, -t --tid=, -a --all-cpus, -C --cpu=, -G --cgroup=, --name=""",
    "report": "--where --filter=, --where-file=, --by=, --children, -n --rows=, -o --output=, --json",
    "watch": "--size=, --access=, --where --filter=, --where-file=, --stop, --limit=, --call-graph=, -p --pid=",
    "list": "-h --help",
    "doctor": "--json",
    "build": "-o --output=, -I=, -D=",
    "demo": "-o --output=",
}
CHOICES = {"record": "fp dwarf", "watch": "fp dwarf w rw x", "list": "events fields"}
TABLE = {"event", "by", "samples", "period", "rows", "omitted"}
ROW = {"key", "samples", "period", "share"}


@pytest.mark.parametrize("command", COMMANDS)
def test_flags(command):
    text = run(command, "-h").stdout
    listed = re.findall(r"(?m)^  (-[\w-]+(?:, -[\w-]+)*)( \S)?", text.partition("Options:")[2])
    for option in COMMANDS[command].split(","):
        flags, has_value = set(option.rstrip("=").split()), option.endswith("=")
        assert any(flags <= set(now.split(", ")) and bool(value) == has_value for now, value in listed), (
            option
        )
    assert set(CHOICES.get(command, "").split()) <= set(re.findall(r"\w+", text))


def test_version_and_exit_statuses():
    assert re.match(r"pyperfbpf \d", run("--version").stdout)
    assert run("report", FILES / "app", status=1).stderr.startswith("pyperfbpf:")
    run("report", "--no-such-flag", status=2)


def test_the_json_of_report():
    found = run_json("report", FILES / "stacks.data")
    assert found.keys() >= {"samples", "where", "stats", "tables"} and found["stats"].keys() >= set(STATS)
    assert (found["samples"], found["where"]) == (8, "addr in 0x10000000..0x10008000")
    (table,) = found["tables"]
    assert table.keys() >= TABLE and table["rows"][0].keys() >= {*ROW, "module", "total_share"}
    (table,) = run_json("report", FILES / "extra.data", "--by", "comm,uid")["tables"]
    assert table["by"] == ["comm", "uid"]
    assert table["rows"][0].items() >= {"samples": 8, "period": 8, "share": 1, "key": ["app", 0]}.items()


def test_the_json_of_latencies():
    (table,) = run_json("report", FILES / "aarch64.data", "--by", "mem_op")["tables"]
    assert table["rows"][0]["latency"].keys() >= {"p50", "p90", "p99"}


def test_the_json_of_record():
    options = ["-e", "page-faults", "-c", "1", "--count-by", "comm"]
    found = run_json("record", *options, "--", "sh", "-c", "exit 3", status=3)
    assert (found["event"], found["output"], found["returncode"]) == ("page-faults", None, 3)
    assert found["stats"].keys() >= set(STATS)
    assert found["tables"][0].keys() >= TABLE and found["tables"][0]["rows"][0].keys() >= ROW


def test_the_json_of_doctor():
    found = run_json("doctor")
    assert (
        found.keys() >= {"ok", "kernel", "machine", "checks", "features"} and found["features"]["profiling"]
    )
    for name in "filter stacks count_by hardware watchpoints gates named kernel_names parquet build".split():  # noqa: SIM905
        assert found["checks"][name].keys() >= {"ok", "what", "cure"}
