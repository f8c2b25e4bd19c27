"""list, doctor, demo, help, and the values of options."""

import io
import json
import mmap
import re
from pathlib import Path

import click
import pytest

import pyperfbpf as pb
from pyperfbpf.cli import app, options
from pyperfbpf.fields.table import FIELDS
from pyperfbpf.filters.lists import split_list
from tests.cli.running import run, run_json
from tests.support import ROOT

UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


def test_the_manual_has_every_command_and_option():
    manual = (ROOT / "docs/cli.md").read_text()
    commands = re.findall(r"(?m)^  (\w+)  ", run().stdout.partition("Commands:")[2])
    assert commands == ["record", "top", "report", "diff", "watch", "list", "doctor", "build", "demo"]
    for command in commands:
        assert f"## {command}\n" in manual
        for option in app._commands.get_command(None, command).params:
            if isinstance(option, click.Option):
                assert re.search(rf"`{option.opts[0]}\b", manual), (command, option.opts)
    assert "Did you mean `report`" in run("repot", status=2).stderr


def test_list():
    assert re.search(r"(?m)^page-faults +software", run("list", "events").stdout)
    listed = [line.split()[0] for line in run("list", "FIELDS").stdout.partition("\n\n")[0].splitlines()]
    assert listed[1:] == [*FIELDS, "label.NAME"]


def test_doctor():
    result, features = run_json("doctor"), pb.features()
    assert result["ok"] and result["features"] == features
    checks = {name: check["ok"] for name, check in result["checks"].items()}
    assert checks["stacks"] and checks["count_by"]
    assert (checks["hardware"], checks["gates"]) == (features["hardware_events"], features["uprobes"])


def test_doctor_and_record_name_the_missing_privilege():
    assert re.search(
        r"no  filtering samples in the kernel\n[^\0]*CAP_",
        run("doctor", prefix=UNPRIVILEGED, status=1).stdout,
    )
    assert "CAP_" in run("record", "--", "true", prefix=UNPRIVILEGED, status=1).stderr


def test_demo_needs_no_compiler():
    done = run("demo", prefix=["env", "PATH=/nowhere"])
    page = json.loads(
        re.search(r'application/json">(.*)</script>', Path("pyperfbpf-demo.html").read_text())[1]
    )
    [profile] = page["profiles"]
    stats = profile["account"]["stats"]
    assert stats["filtered"] > 100 and profile["samples"] == stats["delivered"] > 100
    assert profile["heat"] and {"index", "Py_RunMain"} <= set(profile["functions"]["name"])
    assert re.search(r"demo_job\.py:\d+ +pairs = dict\.fromkeys", done.stdout)
    assert (
        f"{stats['filtered']:,}" in done.stdout and str(Path("pyperfbpf-demo.html").resolve()) in done.stdout
    )


def test_quantities():
    assert list(map(options.seconds, ["2.5", ".5", "500ms", " 60 S", "10m", "1h"])) == [
        2.5,
        0.5,
        0.5,
        60,
        600,
        3600,
    ]
    assert list(map(options.size, ["4", "8193B", "512k", "8 MiB"])) == [
        4 * mmap.PAGESIZE,
        8193,
        512 << 10,
        8 << 20,
    ]
    assert list(map(options.frequency, ["99", "4kHz"])) == [99, 4000]
    assert options.frequency("MAX") == int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text())
    for bad in ("", "0", "-1", "nan", "inf", "1,5", "1 week", "9" * 400):
        with pytest.raises(ValueError, match="is not a time"):
            options.seconds(bad)


def test_a_comma_inside_an_expression_stays_there():
    items = split_list(["addr, cpu in {1, 2},", "comm == 'a,b',ip in symbol('f', 'x')"])
    assert items == ["addr", "cpu in {1, 2}", "comm == 'a,b'", "ip in symbol('f', 'x')"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_a_filter_file_in_another_encoding_is_named_as_such(encoding):
    file = io.BytesIO(("comm == 'caf\xe9'" if encoding == "latin-1" else "user").encode(encoding))
    file.name = "my.filter"
    with pytest.raises(pb.Error, match=r"my\.filter is not UTF-8"):
        options.filter_text((), file)
