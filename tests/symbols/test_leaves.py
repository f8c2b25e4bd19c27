"""A stack's leaf is the sample's `ip`, and no frame is named after a function that never ran."""

from dataclasses import replace

import numpy as np
import pytest

import pyperfbpf as pb
from tests.cli.running import run_json
from tests.fields.stores import samples_of
from tests.formats.consumers import pprof_top
from tests.support import workload
from tests.symbols.places import functions, only_stack, places, record, reloaded, stacks

KERNEL, USER, IN_KERNEL = 2**64 - 128, 2**64 - 512, 0xFFFFFFFF81000000


def with_ip(recording, ip):
    """As if a precise event had measured `ip`, and its interrupt had landed where the sample was taken."""
    store = recording._store
    store = replace(store, arrays={**store.arrays, "ip": np.full(len(recording), ip, np.uint64)})
    return pb.Recording(store, recording.columns, recording._history, stats=recording.stats)


@pytest.mark.parametrize("landed", ["render", "kernel"])
def test_everything_blames_the_function_at_ip(tmp_path, landed):
    both = record(places(), 1, "parse", 6, landed, stacks=True)
    skidded = with_ip(both.where(f"time > {both['time'][0]}"), both["ip"][0])
    assert functions(skidded) == {"parse_header": 6}
    stack = only_stack(skidded)
    assert stack[:2] == ("parse_header", "main")
    assert len(skidded.where("stack has symbol('parse_header')")) == 6
    assert len(skidded.where("stack has symbol('render') or stack has symbol('vfs_read')")) == 0
    assert only_stack(reloaded(skidded, tmp_path)) == stack

    for name in ("out.folded", "out.pb.gz"):
        skidded.save(tmp_path / name)
    assert (tmp_path / "out.folded").read_text().endswith(";main;parse_header 6\n")
    assert pprof_top(tmp_path / "out.pb.gz")["parse_header"] == (6, 6)
    assert skidded.to_arrow()["stack"][0][0]["symbol"].as_py() == "parse_header"
    (table,) = run_json("report", tmp_path / "saved.data", "-n", 1)["tables"]
    assert "parse_header" in str(table["rows"][0])


@pytest.mark.parametrize(
    ("ip", "chain", "addresses"),
    [
        (7, [USER, 1, 2], [7, 2]),
        (7, [KERNEL, IN_KERNEL, IN_KERNEL + 1, USER, 1, 2], [7, 2]),
        (7, [KERNEL, IN_KERNEL], [7, 0]),
        (7, [KERNEL, *[IN_KERNEL] * 125, USER, 1, 2], [7, 2, 0]),
        (7, [USER, 1, 2, USER], [7, 2, 0]),
        (IN_KERNEL + 7, [KERNEL, IN_KERNEL, IN_KERNEL + 1, USER, 1], [IN_KERNEL + 7, IN_KERNEL + 1, 1]),
        (IN_KERNEL + 7, [USER, 1, 2], [IN_KERNEL + 7, 1, 2]),
    ],
)
def test_skid_into_and_out_of_the_kernel(ip, chain, addresses):
    """The frame that stands for missing callers has the address 0."""
    samples = samples_of({"ip": [3, ip, 5], "callchain": [[USER, 3, 4], chain, []]}, columns=["ip", "stack"])
    assert [frame.address for frame in samples["stack"][0]] == [3, 4]
    assert [frame.address for frame in samples["stack"][1]] == addresses


@pytest.mark.parametrize(
    ("recorder", "kind"), [("live", True), ("saved", "dwarf"), ("perf", "dwarf")], indirect=["recorder"]
)
def test_the_frame_that_a_signal_interrupted(recorder, kind):
    program = workload("interrupted.c", "-Os", "-fno-toplevel-reorder", "-fomit-frame-pointer")
    samples = recorder(program, stacks=kind)
    (stack,) = stacks(samples)
    assert (stack[0], *stack[2:4]) == ("handler", "crashes", "main")
    assert stack[1] in ("__restore_rt", "__kernel_rt_sigreturn")
    assert len(samples.where("stack has symbol('crashes')")) == 1
    assert len(samples.where("stack has symbol('never_called')")) == 0
