"""Why perf_event_open failed, and what to do about it.

The kernel gives one errno for dozens of causes. Where that is not enough, we open the event again with one
thing left out at a time, disabled and never on the target, and blame what makes the difference.
"""

from __future__ import annotations

import errno
import os
import resource
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pyperfbpf.errors import Error, EventError, PrivilegeError, TargetError, UnsupportedError, printable
from pyperfbpf.fields.bits import Sample
from pyperfbpf.perf.attr import LEVELS, Attr, Flag, Type
from pyperfbpf.perf.cpus import not_online, online_cpus
from pyperfbpf.perf.events import BP_EXECUTE, BP_READ, NO_PMU, Event
from pyperfbpf.perf.pmus import core_pmus, find_pmus
from pyperfbpf.perf.syscall import PID_CGROUP, open_event, sysctl
from pyperfbpf.privileges import (
    CAP_PERFMON,
    CAP_SYS_ADMIN,
    holds,
    in_user_namespace,
    out_of_descriptors,
    process_status,
)

_TAKEN_BRANCHES = 0xC4
_SHORTEST_PRECISE = 128
_FIELDS = {
    Sample.REGS_INTR: "these registers",
    Sample.REGS_USER | Sample.STACK_USER: "DWARF stacks",
    Sample.CALLCHAIN: "stacks",
    Sample.WEIGHT | Sample.WEIGHT_STRUCT: "weights",
    Sample.DATA_SRC: "data sources (the mem_* fields)",
    Sample.PHYS_ADDR: "`phys_addr`",
    Sample.DATA_PAGE_SIZE | Sample.CODE_PAGE_SIZE: "page sizes",
    Sample.CGROUP: "`cgroup`",
    Sample.TRANSACTION: "`txn`",
    Sample.RAW: "raw data",
    Sample.ADDR: "`addr`",
}


def explain(error: OSError, event: Event, attr: Attr, pid: int, cpu: int, flags: int = 0) -> Error:
    """The error to raise for `open_event(attr, pid, cpu, flags=flags)` having failed."""
    name, code = f"`{printable(event.name)}`", error.errno
    per_task = pid >= 0 and not flags & PID_CGROUP
    if code in (errno.EACCES, errno.EPERM):
        return PrivilegeError(f"no permission to sample {name}: {_permission(attr)}")
    if code == errno.ESRCH:
        return TargetError(f"there is no process or thread {pid}: it may have exited.")
    if code == errno.EMFILE:
        return PrivilegeError(
            f"out of file descriptors, at the limit of {resource.getrlimit(resource.RLIMIT_NOFILE)[0]}. "
            "Sampling takes some for each thread on each CPU. Raise `ulimit -n`, or sample a cgroup, which "
            "takes fewer."
        )
    if code == errno.ENFILE:
        return out_of_descriptors(code)
    if code == errno.ENOSYS:
        return UnsupportedError("this kernel or sandbox has no perf_event_open (CONFIG_PERF_EVENTS).")
    if cpu != -1 and cpu not in online_cpus():
        return not_online(cpu)
    if code == errno.E2BIG and attr.config3:
        return UnsupportedError(f"{name} sets config3, which came with Linux 6.3.")
    if code == errno.EBUSY:
        return EventError(f"another program has the PMU of {name} to itself. Stop it, or sample cpu-clock.")
    if code == errno.EOVERFLOW:
        return PrivilegeError(
            f"stacks of {attr.sample_max_stack} frames are above the kernel's limit of "
            f"{sysctl('max_stack')}. Raise it: sysctl kernel.perf_event_max_stack={attr.sample_max_stack}"
        )
    if attr.flags & Flag.FREQ and attr.period > (most := sysctl("max_sample_rate")):
        return EventError(
            f"{attr.period} Hz is above the kernel's maximum of {most} Hz, which it lowers by itself when "
            "samples take long. Ask for less, or raise it: sysctl "
            f"kernel.perf_event_max_sample_rate={attr.period}"
        )
    if attr.type == Type.BREAKPOINT and (reason := _breakpoint(code, attr)):
        return EventError(f"cannot set {name}: {reason}")
    probe = Trial(event, 0 if per_task else -1, cpu)
    if flags & PID_CGROUP and probe.opens(attr):
        if not Trial(event, 0, cpu).opens(attr):
            return _only_whole_cpus(name, "such as `cgroup == '/its/path'`")
        return TargetError(
            "the kernel cannot sample that cgroup. It must be a directory of the hierarchy that has the "
            "perf_event controller, usually /sys/fs/cgroup, and the kernel needs CONFIG_CGROUP_PERF."
        )
    return _by_trial(error, name, attr, probe)


class Trial:
    """Tries whether the kernel accepts an attribute, by opening it disabled and closing it again."""

    def __init__(self, event: Event, pid: int, cpu: int) -> None:
        self.event, self.pid, self.cpu = event, pid, cpu
        self.leader = next((v.leader for v in event.variants if v.cpus is None or cpu in v.cpus), None)

    def opens(self, attr: Attr) -> bool:
        try:
            with ExitStack() as stack:
                group = -1
                # A group's members must agree on their clock and on inheritance.
                shared = attr.flags & (Flag.USE_CLOCKID | Flag.INHERIT)
                leaders = [replace(self.leader, flags=shared, clockid=attr.clockid)] if self.leader else []
                for member in (*leaders, attr):
                    idle = replace(member, flags=member.flags & ~int(Flag.ENABLE_ON_EXEC) | Flag.DISABLED)
                    group = open_event(idle, self.pid, self.cpu, group)
                    stack.callback(os.close, group)
        except OSError:
            return False
        return True


def _by_trial(error: OSError, name: str, attr: Attr, probe: Trial) -> Error:
    if not probe.opens(attr):
        for simpler, blame in _simplifications(name, attr, probe):
            if probe.opens(simpler):
                return blame
        if probe.pid == 0 and Trial(probe.event, -1, max(probe.cpu, 0)).opens(attr):
            return _only_whole_cpus(name, "such as `pid == 1234`")
        if probe.event.kind == "hardware" and error.errno in (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP):
            if not core_pmus(find_pmus(Path("/sys"))):
                return EventError(f"cannot sample {name}. {NO_PMU}")
            return EventError(f"this CPU does not have {name}. Try cycles, or see `pyperfbpf list events`.")
    return EventError(
        f"the kernel refused {name} (type {attr.type}, config {attr.config:#x}): {error.strerror}. Check "
        "its terms against the PMU's in /sys/bus/event_source/devices; `dmesg` may say more."
    )


def _only_whole_cpus(name: str, example: str) -> Error:
    return UnsupportedError(
        f"{name} can sample only whole CPUs here, as IBS does before Linux 6.2. Use System or -a, with a filter "
        f"{example}."
    )


def _about_branches(name: str, attr: Attr, probe: Trial) -> Error:
    """Finds out which events have branch stacks here, if any has."""
    if attr.precise and attr.type in (Type.HARDWARE, Type.RAW) and probe.opens(replace(attr, precise=0)):
        return EventError(
            f"on this CPU, {name} is either precise or has branch stacks. Leave out the `p`, or use :P."
        )
    alone = Trial(replace(probe.event, variants=()), probe.pid, probe.cpu)
    cycles = Attr(Type.HARDWARE, 0, 65536, Sample.BRANCH_STACK, branch_sample_type=attr.branch_sample_type)
    if alone.opens(cycles):
        return UnsupportedError(f"on this machine, {name} cannot give branch stacks. `cycles` can.")
    if alone.opens(replace(cycles, type=Type.RAW, config=_TAKEN_BRANCHES)):
        return EventError(
            f"this CPU gives branch stacks through AMD's BRS, which cannot sample {name} like that. It takes only "
            "the event `cpu/event=0xc4/`, of taken branches, and a fixed period above 16, not a frequency."
        )
    return UnsupportedError(
        f"on this machine, {name} cannot give branch stacks, which need LBR, BRS or BRBE in the CPU and a hardware "
        "event. Most hypervisors hide those."
    )


def _simplifications(name: str, attr: Attr, probe: Trial) -> Iterator[tuple[Attr, Error]]:
    """Ever plainer attributes, each with what to say if it is the first that opens."""
    if attr.sample_type & Sample.BRANCH_STACK:
        blame = _about_branches(name, attr, probe)
        # Intel's driver goes by the kind of branch, even without the bit.
        attr = replace(attr, sample_type=attr.sample_type & ~int(Sample.BRANCH_STACK), branch_sample_type=0)
        yield attr, blame
    if attr.read_format:
        attr = replace(attr, read_format=0)
        yield (
            attr,
            UnsupportedError("this kernel cannot count lost samples. pyperfbpf needs Linux 6.1 or later."),
        )
    for bits, what in _FIELDS.items():
        if attr.sample_type & bits:
            attr = replace(attr, sample_type=attr.sample_type & ~int(bits))
            yield attr, UnsupportedError(f"on this machine, {name} cannot give {what}.")
    if attr.precise and 0 < attr.period < _SHORTEST_PRECISE and not attr.flags & Flag.FREQ:
        cure = (
            f"Use a period of {_SHORTEST_PRECISE} or more, or :P for the most precision that this one allows."
        )
        blame = EventError(
            f"this CPU cannot sample {name} that precisely with a period of {attr.period}. {cure}"
        )
        yield replace(attr, period=_SHORTEST_PRECISE), blame
    for precise in reversed(range(attr.precise)):
        attr = replace(attr, precise=precise)
        cure = f"Use :{'p' * precise}, or :P for the most there is." if precise else "Leave out the `p`."
        yield attr, EventError(f"this CPU cannot sample {name} that precisely. {cure}")
    if attr.flags & LEVELS:
        attr = replace(attr, flags=attr.flags & ~int(LEVELS))
        cure = "Leave out :u or :k, and filter on `user` or `kernel` instead."
        yield attr, EventError(f"the PMU of {name} cannot tell user from kernel mode. {cure}")
    if attr.period and not attr.flags & Flag.FREQ:
        cure = "PMUs have a least period, and IBS takes only multiples of 16. Try 65536, or a frequency."
        yield replace(attr, period=65536), EventError(f"{name} cannot have a period of {attr.period}. {cure}")
    plain = replace(attr, period=0, sample_type=0, flags=0, clockid=0, wakeup=0)
    cure = "Count it with `perf stat`, or sample another event, such as cpu-clock."
    yield plain, EventError(f"{name} can count but not sample: its PMU raises no interrupt. {cure}")


def _breakpoint(code: int | None, attr: Attr) -> str | None:
    address, size = attr.config1, attr.config2
    if code == errno.ENOSPC:
        return (
            "the debug registers are used up. A CPU has few (x86 has 4), shared by every watchpoint and "
            "debugger on a thread. Close another one first."
        )
    if code == errno.ENOENT:
        return "this kernel or hypervisor offers no hardware breakpoints."
    if address >> 63 and attr.flags & Flag.EXCLUDE_KERNEL:
        return f"{address:#x} is a kernel address, but only user mode is watched."
    if attr.bp_type == BP_READ and os.uname().machine == "x86_64":
        return "x86 cannot watch reads alone. Use the access rw."
    if size not in (1, 2, 4, 8):
        return f"a debug register watches 1, 2, 4 or 8 bytes, not {size}."
    if attr.bp_type != BP_EXECUTE and address % size:
        return (
            f"{address:#x} is misaligned: the address must be a multiple of the size, {size}. Watch "
            f"{address - address % size:#x}, or use the size {address & -address}."
        )
    return None


def _permission(attr: Attr) -> str:
    is_admin = holds(CAP_SYS_ADMIN)
    if in_user_namespace():
        return (
            "capabilities do not count in a user namespace, such as a rootless container's. Run on the "
            "host, as root or with CAP_PERFMON and CAP_BPF."
        )
    if attr.type == Type.BREAKPOINT and attr.config1 >> 63 and not is_admin:
        return "a breakpoint on a kernel address needs CAP_SYS_ADMIN. Run as root."
    level = sysctl("paranoid")
    if level > 2 and not is_admin:  # a level that Debian and Ubuntu add, and make their default
        return (
            f"kernel.perf_event_paranoid is {level}, at which only CAP_SYS_ADMIN may sample. Run as root; or "
            "run `sysctl kernel.perf_event_paranoid=2` once, and then with CAP_PERFMON and CAP_BPF."
        )
    if not (is_admin or holds(CAP_PERFMON)):
        return "it needs CAP_PERFMON. Run as root, or with CAP_PERFMON and CAP_BPF."
    if int(process_status().get("Seccomp", 0)):
        return "a seccomp filter, such as a container's, seems to forbid perf_event_open. Allow that call."
    return "we have the capability, so SELinux, AppArmor or kernel lockdown forbids it. See `dmesg`."
