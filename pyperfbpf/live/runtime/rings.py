"""The rings that the kernel writes to. Each CPU has one for each event's samples, and one for side-band records.

They are apart so that a flood of samples cannot push out the records that explain them.
"""

from __future__ import annotations

import mmap
import os
import resource
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from pyperfbpf._native import lib
from pyperfbpf.errors import PrivilegeError, notice
from pyperfbpf.fields.bits import Sample
from pyperfbpf.filters.kernel.program import Route
from pyperfbpf.live.planning.sampler import SamplerPlan, quiet_attr
from pyperfbpf.perf import syscall
from pyperfbpf.perf.attr import BPF_OUTPUT, Attr, Flag
from pyperfbpf.perf.drain import SIDEBAND_SAMPLES, Drain
from pyperfbpf.perf.events import Event
from pyperfbpf.perf.explain import explain

_ALL_RINGS = 64 << 20
_SMALLEST_DEFAULT, _LARGEST_DEFAULT = 512 << 10, 4 << 20
_SIDEBAND_SIZE = 1 << 20


#: For each CPU, the descriptor of the event that owns the ring.
Rings = dict[int, int]


def open_rings(
    stack: ExitStack, drain: Drain, plans: Sequence[SamplerPlan], cpus: Sequence[int], size: int | None
) -> list[Rings]:
    """Gives the side-band rings, then each sampler's, then those for Python's names if any sampler sends them.

    The largest are halved until all can be locked in memory.
    """
    default = min(max(_ALL_RINGS >> (len(cpus) - 1).bit_length(), _SMALLEST_DEFAULT), _LARGEST_DEFAULT)
    idle = quiet_attr(flags=Flag.DISABLED)
    owners = [idle, *(plan.carrier if plan.action.route is Route.OUTPUT else idle for plan in plans)]
    sizes = wanted = [min(_SIDEBAND_SIZE, default), *(_size(plan, size, default) for plan in plans)]
    queues = list(range(len(owners)))
    if any(plan.sends_python_names for plan in plans):
        owners.append(quiet_attr(BPF_OUTPUT, Sample.RAW))
        sizes.append(sizes[0])
        queues.append(SIDEBAND_SAMPLES)
    while True:
        with ExitStack() as attempt:
            rings = [
                {cpu: _open_owner(attempt, plans[0].event, owner, cpu, each) for cpu in cpus}
                for owner, each in zip(owners, sizes, strict=True)
            ]
            attempt.callback(drain.remove_rings)
            try:
                for cpu in cpus:
                    for own, each, queue in zip(rings, sizes, queues, strict=True):
                        drain.add_ring(own[cpu], each, queue)
            except OSError as error:
                if max(sizes) == mmap.PAGESIZE:
                    raise PrivilegeError(
                        f"cannot map even one page of ring ({error.strerror}). {_cure()}"
                    ) from None
                sizes = [min(each, max(sizes) // 2) for each in sizes]
                continue
            stack.enter_context(attempt.pop_all())
        if (got := max(sizes[1:])) < (asked := max(wanted[1:])):
            notice(
                f"each CPU's ring has {got >> 10} KiB, not {asked >> 10}: no more can be locked. {_cure()}"
            )
        return rings


def _size(plan: SamplerPlan, asked: int | None, default: int) -> int:
    if plan.action.route is Route.COUNT:
        return mmap.PAGESIZE
    # A ring must hold more than one copy of a stack, or none would ever fit.
    copy: int = lib.PPB_STACK_COPY if "stack_copy" in plan.action.sections else plan.carrier.sample_stack_user
    return max(asked or default * (4 if plan.copies_stacks else 1), 2 * copy)


def _open_owner(stack: ExitStack, event: Event, attr: Attr, cpu: int, size: int) -> int:
    """It belongs to a CPU and not to the target, so it outlives any thread. It takes no samples of its own."""
    attr = replace(attr, flags=attr.flags | Flag.WATERMARK, wakeup=size // 4)
    try:
        fd = syscall.open_event(attr, -1, cpu)
    except OSError as error:
        raise explain(error, event, attr, -1, cpu) from None
    stack.callback(os.close, fd)
    return fd


def _cure() -> str:
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    now = "unlimited" if limit == resource.RLIM_INFINITY else f"{limit >> 10} KiB"
    return f"Raise `ulimit -l` (now {now}) or the sysctl kernel.perf_event_mlock_kb, or grant CAP_IPC_LOCK."
