"""Real refusals by the running kernel, and the system calls around them."""

import ctypes
import mmap
import os
import resource
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from pyperfbpf.errors import EventError, PrivilegeError, TargetError, UnsupportedError
from pyperfbpf.fields.bits import Sample
from pyperfbpf.perf import syscall
from pyperfbpf.perf.attr import Attr, Flag
from pyperfbpf.perf.events import Event, Variant, parse_event
from pyperfbpf.perf.explain import explain
from pyperfbpf.perf.pmus import core_pmus, find_pmus
from tests.support import ROOT

pytestmark = pytest.mark.kernel
X86 = os.uname().machine == "x86_64"


def sampling(event, **changes):
    attr = event.variants[0].attr
    flags = attr.flags | Flag.DISABLED | changes.pop("flags", 0)
    return replace(attr, **{"period": 1, "sample_type": Sample.IP, "flags": flags} | changes)


def refusal(event, pid=0, cpu=-1, **changes):
    event = parse_event(event) if isinstance(event, str) else event
    attr = sampling(event, **changes)
    with pytest.raises(OSError) as caught:
        os.close(syscall.open_event(attr, pid, cpu))
    return explain(caught.value, event, attr, pid, cpu)


def says(error, kind, *phrases):
    assert type(error) is kind, error
    assert all(phrase in str(error) for phrase in phrases), error


def test_counts_and_losses_are_exact():
    pages, size = 1000, mmap.PAGESIZE
    attr = sampling(parse_event("page-faults:u"), read_format=syscall.FORMAT_LOST)
    cpu = min(allowed := os.sched_getaffinity(0))
    with ExitStack() as stack:
        os.sched_setaffinity(0, {cpu})
        stack.callback(os.sched_setaffinity, 0, allowed)
        fd, owner = (syscall.open_event(attr, 0, cpu) for _ in range(2))
        stack.callback(os.close, fd)
        stack.callback(os.close, owner)
        ring = stack.enter_context(mmap.mmap(owner, 2 * size))
        memory = stack.enter_context(mmap.mmap(-1, pages * size))
        assert not os.get_inheritable(fd)
        syscall.set_output(fd, owner)
        syscall.enable(fd)
        for page in range(pages):
            memory[page * size] = 1
        syscall.disable(fd)
        count, lost = syscall.read_count(fd)
        written = int.from_bytes(ring[1024:1032], "little") // 16  # data_head, over the size of a record
        assert pages <= count < pages + 100
        assert lost == count - written


def test_an_event_that_the_machine_lacks():
    error = refusal("node-prefetch-misses") if not X86 else refusal("cycles", config=0xFFFF << 32)
    advice = "does not have" if core_pmus(find_pmus(Path("/sys"))) else "no hardware PMU"
    says(error, EventError, advice)


def test_a_rate_above_the_maximum():
    most = int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text())
    error = refusal("cpu-clock", period=most + 1, flags=Flag.FREQ)
    says(error, EventError, f"{most} Hz", f"kernel.perf_event_max_sample_rate={most + 1}")


def test_stacks_above_the_maximum():
    error = refusal("cpu-clock", sample_type=Sample.CALLCHAIN, sample_max_stack=60000)
    says(error, PrivilegeError, "kernel.perf_event_max_stack=60000")


def test_targets_that_do_not_exist():
    says(refusal("page-faults", pid=2**22 + 1), TargetError, str(2**22 + 1))
    says(refusal("page-faults", cpu=8191), TargetError, "CPU 8191")


def test_a_field_that_the_event_cannot_give():
    error = refusal("page-faults", sample_type=Sample.ADDR | Sample.BRANCH_STACK, branch_sample_type=1 << 3)
    says(error, UnsupportedError, "branch stacks")


def test_the_descriptor_limit():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    event = parse_event("page-faults")
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        error = refusal(event)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    says(error, PrivilegeError, "limit of 3", "ulimit -n")


def test_debug_registers_run_out():
    cell = ctypes.c_uint64()
    event = parse_event(f"mem:{ctypes.addressof(cell)}/8:w:u")
    with ExitStack() as stack:
        with pytest.raises(OSError):
            for _ in range(17):
                stack.callback(os.close, syscall.open_event(sampling(event), 0, -1))
        says(refusal(event), EventError, "debug registers are used up")


def test_breakpoints_that_the_cpu_refuses():
    says(refusal("mem:0x1000/9:w"), EventError, "not 9")
    says(refusal("mem:0xffff800000001000/8:w:u"), EventError, "kernel address")
    says(refusal("mem:0x1004/8:w"), EventError, "misaligned", "Watch 0x1000", "size 4")
    if X86:
        says(refusal("mem:0x1000/8:r"), EventError, "reads alone")


def test_an_unknown_cause_is_not_guessed():
    event = Event("odd", "software", (Variant(Attr(1, 999)),))
    says(refusal(event), EventError, "the kernel refused `odd`", "config 0x3e7")


UNPRIVILEGED = """
import os
from tests.perf.test_explain import refusal, parse_event
event, parent = parse_event("page-faults:u"), os.getppid()
os.setuid(65534)
error = refusal(event, pid=parent)
print(type(error).__name__, error)
"""


def test_no_privilege():
    if os.geteuid():
        pytest.skip("becoming another user needs root")
    done = subprocess.run([sys.executable, "-c", UNPRIVILEGED], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.startswith("PrivilegeError"), done.stderr
    assert "CAP_PERFMON" in done.stdout
    paranoid = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    assert ("perf_event_paranoid" if paranoid > 2 else "it needs CAP_PERFMON") in done.stdout


if "msr" in find_pmus(Path("/sys")):  # x86's one PMU that every real or KVM machine has, and that only counts

    @pytest.mark.parametrize("event", ["msr/tsc/", "tsc:u"])
    def test_an_event_that_counts_but_cannot_sample(event):
        says(refusal(event), EventError, "can count but not sample")
