"""Describes the machine that we run on, in the terms that a recording stores."""

from __future__ import annotations

import itertools
import os
from functools import cache

from pyperfbpf.fields.store import Machine


def this_machine() -> Machine:
    system, cpu = os.uname(), first_cpu()
    parts = [cpu[key] for key in ("vendor_id", "cpu family", "model", "stepping") if key in cpu]
    return Machine(system.machine, system.nodename, system.release, ",".join(parts) or None)


@cache
def first_cpu() -> dict[str, str]:
    """Returns the first CPU's entry in /proc/cpuinfo."""
    with open("/proc/cpuinfo") as file:
        pairs = (line.partition(":") for line in itertools.takewhile(str.strip, file))
        return {key.strip(): value.strip() for key, _, value in pairs}
