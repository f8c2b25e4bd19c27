"""Two rings for each CPU: one for samples, and one for side-band records, which a full ring would lose."""

from __future__ import annotations

import mmap
import os
import resource
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from pyperfbpf.errors import PrivilegeError, notice
from pyperfbpf.fields.bits import Sample
from pyperfbpf.filters.kernel.program import Route
from pyperfbpf.live.plan import Plan, quiet_attr
from pyperfbpf.perf import syscall
from pyperfbpf.perf.attr import Attr, Flag
from pyperfbpf.perf.drain import Drain
from pyperfbpf.perf.explain import explain

_ALL_RINGS = 64 << 20
_SMALLEST_DEFAULT, _LARGEST_DEFAULT = 512 << 10, 4 << 20
_SIDEBAND_SIZE = 1 << 20


@dataclass(frozen=True)
class Rings:
    """By CPU, the descriptors of the events that own them."""

    samples: dict[int, int]
    sideband: dict[int, int]


def open_rings(stack: ExitStack, drain: Drain, plan: Plan, cpus: Sequence[int], size: int | None) -> Rings:
    """Halves the size until the rings fit in the memory that we may lock."""
    size = mmap.PAGESIZE if plan.action.route is Route.COUNT else size or _default_size(plan, len(cpus))
    size = wanted = max(size, 2 * plan.carrier.sample_stack_user)  # or no copy of a stack would ever fit
    owner = plan.carrier if plan.action.route is Route.OUTPUT else quiet_attr(flags=Flag.DISABLED)
    sideband_size = min(_SIDEBAND_SIZE, _default_size(plan, len(cpus)))
    while True:
        with ExitStack() as attempt:
            rings = Rings(
                {cpu: _open_owner(attempt, plan, owner, cpu, size) for cpu in cpus},
                {
                    cpu: _open_owner(attempt, plan, quiet_attr(flags=Flag.DISABLED), cpu, sideband_size)
                    for cpu in cpus
                },
            )
            attempt.callback(drain.remove_rings)
            try:
                for cpu in cpus:
                    drain.add_ring(rings.samples[cpu], size, sideband=False)
                    drain.add_ring(rings.sideband[cpu], sideband_size, sideband=True)
            except OSError as error:
                if max(size, sideband_size) == mmap.PAGESIZE:
                    raise PrivilegeError(
                        f"cannot map even one page of ring ({error.strerror}). {_cure()}"
                    ) from None
                size, sideband_size = (
                    min(each, max(size, sideband_size) // 2) for each in (size, sideband_size)
                )
                continue
            stack.enter_context(attempt.pop_all())
        if size < wanted:
            notice(
                f"each CPU's ring has {size >> 10} KiB, not {wanted >> 10}: no more can be locked. {_cure()}"
            )
        return rings


def _default_size(plan: Plan, cpus: int) -> int:
    share = min(max(_ALL_RINGS >> (cpus - 1).bit_length(), _SMALLEST_DEFAULT), _LARGEST_DEFAULT)
    return share * (4 if plan.carrier.sample_type & Sample.STACK_USER else 1)


def _open_owner(stack: ExitStack, plan: Plan, attr: Attr, cpu: int, size: int) -> int:
    """It belongs to a CPU and not to the target, so it outlives any thread. It takes no samples of its own."""
    attr = replace(attr, flags=attr.flags | Flag.WATERMARK, wakeup=size // 4)
    try:
        fd = syscall.open_event(attr, -1, cpu)
    except OSError as error:
        raise explain(error, plan.event, attr, -1, cpu) from None
    stack.callback(os.close, fd)
    return fd


def _cure() -> str:
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    now = "unlimited" if limit == resource.RLIM_INFINITY else f"{limit >> 10} KiB"
    return f"Raise `ulimit -l` (now {now}) or the sysctl kernel.perf_event_mlock_kb, or grant CAP_IPC_LOCK."
