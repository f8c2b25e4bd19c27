"""What authors with BPF of their own need: chosen programs, perf event arrays, static probes and names."""

import ctypes
import mmap
import os
import select
import shutil
import subprocess

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.errors import Notice
from pyperfbpf.perf.attr import Attr
from pyperfbpf.perf.syscall import open_event
from tests.bpf.objects import PREAMBLE, from_text, run
from tests.support import workload

pytestmark = pytest.mark.kernel

SENDER = """
struct note { __u64 number; __u8 tag; } __attribute__((packed));
struct note last;
struct { __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY); __type(key, __u32); __type(value, __u32); } notes SEC(".maps");

SEC("raw_tp") int run(void *ctx)
{
    struct note note = {last.number++, 7};
    return !bpf_perf_event_output(ctx, &notes, BPF_F_CURRENT_CPU, &note, sizeof(note));
}
"""
CHOICE = """
SEC("raw_tp") int run(void) { return 1; }
SEC("?raw_tp") int optional(void) { return 2; }
SEC("raw_tp") int refused(__u64 *ctx) { return *(int *)ctx[0]; }
"""
USDT = """
#include <asm/ptrace.h>
#include <bpf/usdt.bpf.h>
long argument, cookie, passes;
SEC("usdt") int passed(struct pt_regs *ctx)
{
    long value = 0;
    bpf_usdt_arg(ctx, 0, &value);
    argument = value, cookie = bpf_usdt_cookie(ctx), passes++;
    return 0;
}
"""
STACKS = """
struct { __uint(type, BPF_MAP_TYPE_STACK_TRACE); __uint(max_entries, 256); __type(key, __u32);
         __uint(value_size, 8 * 32); } stacks SEC(".maps");
SEC("perf_event") int collect(void *ctx)
{
    bpf_get_stackid(ctx, &stacks, BPF_F_USER_STACK);
    return 0;
}
"""


def test_only_the_chosen_programs_are_loaded():
    image = from_text(PREAMBLE + CHOICE)
    with pytest.raises(pb.BpfError, match="refused `refused`"):
        pb.BpfObject(image)
    with pb.BpfObject(image, programs=["run", "optional"]) as bpf:
        assert run(bpf) == 1 and bpf.programs["optional"].fileno() > 0
        with pytest.raises(ValueError, match=r"was not loaded.*programs="):
            bpf.programs["refused"].attach()
    with pytest.raises(KeyError, match="Did you mean `optional`"):
        pb.BpfObject(image, programs=["optionl"])
    with pytest.raises(ValueError, match="list of names"):
        pb.BpfObject(image, programs=3)


def test_a_perf_event_array_gives_every_cpus_records_in_order():
    descriptors, cpus = os.listdir("/proc/self/fd"), os.sched_getaffinity(0)
    with pb.BpfObject(from_text(PREAMBLE + SENDER)) as bpf:
        try:
            for cpu in sorted(cpus)[:2] * 3:  # before the array is first touched
                os.sched_setaffinity(0, {cpu})
                run(bpf)
        finally:
            os.sched_setaffinity(0, cpus)
        notes = bpf.maps["notes"]
        assert next(iter(notes))[:9] == bytes(8) + b"\7"
        notes.value_type = bpf.types["note"]
        assert [note.number for note in notes] == list(range(1, 3 * min(len(cpus), 2)))
        assert (notes.read(0), notes.lost) == ([], 0)
        notes.value_type = ctypes.c_uint32
        run(bpf)
        with pytest.raises(ValueError, match="Set its value_type"):
            notes.read()
    assert os.listdir("/proc/self/fd") == descriptors
    with pytest.raises(ValueError, match="closed"):
        notes.read(0)


def test_losses_are_exact_without_a_later_record():
    with pb.BpfObject(from_text(PREAMBLE + SENDER)) as bpf:
        notes = bpf.maps["notes"]
        notes.buffer_size = 1
        total = mmap.PAGESIZE // 4
        sent = sum(run(bpf) for _ in range(total))  # the program returns whether the kernel took its record
        assert 0 < sent < total and notes.lost == total - sent
        notes.buffer_size = 1 << 16
        assert (len(list(notes)), notes.lost) == (sent, total - sent)


def test_the_array_can_still_hold_ones_own_events():
    with pb.BpfObject(from_text(PREAMBLE + SENDER)) as bpf:
        notes, fd = bpf.maps["notes"], open_event(Attr(1, 10, 1), -1, 0)
        notes[0] = fd
        os.close(fd)
        assert os.readlink(f"/proc/self/fd/{notes.fileno()}") == "anon_inode:bpf-map"
        with pytest.raises(ValueError, match="read their rings yourself"):
            notes.read(0)
        del notes[0]


def test_until_it_is_read_the_array_gives_its_own_descriptor():
    with pb.BpfObject(from_text(PREAMBLE + SENDER)) as bpf:
        notes = bpf.maps["notes"]
        assert os.readlink(f"/proc/self/fd/{notes.fileno()}") == "anon_inode:bpf-map"
        assert notes.read(0) == [] and not select.select([notes], [], [], 0)[0]
        assert run(bpf) == 1 and select.select([notes], [], [], 30)[0]


def test_an_array_without_a_place_for_each_cpu_gives_a_notice():
    if os.cpu_count() == 1:
        pytest.skip("it takes two CPUs")
    source = SENDER.replace("__type(key,", "__uint(max_entries, 1); __type(key,")
    with pb.BpfObject(from_text(PREAMBLE + source)) as bpf, pytest.warns(Notice, match="no place for CPU 1"):
        bpf.maps["notes"].read(0)


def test_a_static_probe():
    binary, image = (
        workload("usdt.c"),
        from_text(PREAMBLE + USDT, "-Wno-unused-parameter", "-Wno-sign-compare"),
    )
    with pb.BpfObject(image) as bpf:
        program = bpf.programs["passed"]
        with program.attach(binary, "test:passed", cookie=42):
            subprocess.run(binary, check=True)
        subprocess.run(binary, check=True)
        assert [bpf.globals[name] for name in ("argument", "cookie", "passes")] == [7, 42, 1]
        with pytest.raises(pb.BpfError, match="no such static probe"):
            program.attach(binary, "test:failed")
        with pytest.raises(ValueError, match="provider:name"):
            program.attach(binary, "passed")


@pytest.mark.needs("host")
def test_a_symbolizer_names_a_stack_map_after_the_program_is_gone(tmp_path):
    program = shutil.copy(workload("callers.c"), tmp_path)
    with (
        pb.BpfObject(from_text(PREAMBLE + STACKS)) as bpf,
        subprocess.Popen([program, "100000", "5"]) as child,
    ):
        try:
            symbolizer = pb.Symbolizer(child.pid)
            options = {"period": 1, "program": bpf.programs["collect"], "where": "ip in symbol('touch')"}
            with pb.Profiler("page-faults", pb.Process(child.pid), **options) as profiler:
                while len(bpf.maps["stacks"]) < 3:
                    assert not profiler.wait(0.01)
            symbolizer.frames([])
        finally:
            child.kill()
        child.wait()
        os.unlink(program)
        stacks = [symbolizer.frames(addresses) for addresses in bpf.maps["stacks"].values()]
        assert symbolizer.stacks(bpf.maps["stacks"].to_numpy()[1]) == stacks
    paths = {" ".join(frame.symbol for frame in stack if frame.module == program) for stack in stacks}
    assert paths == {"touch left main", "touch right main", "touch down down down main"}
    assert all(stack[0].file.endswith("callers.c") and stack[0].line in (33, 34) for stack in stacks)


@pytest.mark.needs("host")
def test_a_symbolizer_sees_later_libraries_and_the_kernel(tmp_path):
    symbolizer = pb.Symbolizer()
    library = ctypes.CDLL(shutil.copy(workload("callers.c", "-shared", "-fPIC"), tmp_path / "late.so"))
    tally = ctypes.cast(library.tally, ctypes.c_void_p).value
    with open("/proc/kallsyms") as lines:
        schedule = next(int(line.split()[0], 16) for line in lines if line.endswith(" T schedule\n"))
    frames = symbolizer.frames(np.array([schedule, tally, 4096, 0, tally], np.uint64))
    assert [frame.symbol for frame in frames] == ["schedule", "tally", None]
    for wrong in (5, "0x10", [1.5], [-1], [[1]]):
        with pytest.raises(ValueError, match="address"):
            symbolizer.frames(wrong)
    with pytest.raises(pb.TargetError, match="no process"):
        pb.Symbolizer(2**22 + 1)
