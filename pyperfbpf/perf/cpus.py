"""Lists of CPUs, written as sysfs and perf write them."""

from __future__ import annotations

import re
from pathlib import Path

from pyperfbpf.errors import TargetError, printable

_MAX_CPUS = 8192  # the largest NR_CPUS of any kernel
_SPAN = re.compile(r"\s*([0-9]{1,20})\s*(?:-\s*([0-9]{1,20})\s*)?")


def online_cpus() -> list[int]:
    return parse_cpus(Path("/sys/devices/system/cpu/online").read_text())


def not_online(cpu: int) -> TargetError:
    return TargetError(f"CPU {cpu} is offline or does not exist. See /sys/devices/system/cpu/online.")


def parse_cpus(text: str) -> list[int]:
    """The CPUs in a list such as `0-3,8`, sorted, each once."""
    chosen = 0
    for part in text.split(","):
        span = _SPAN.fullmatch(part)
        if not span:
            raise TargetError(f"`{printable(text[:80])}` is not a list of CPUs. Write one like 0-3,8.")
        first, last = int(span[1]), int(span[2] or span[1])
        if first > last:
            raise TargetError(f"the CPU range {first}-{last} runs backwards. Write {last}-{first}.")
        if last >= _MAX_CPUS:
            raise TargetError(
                f"there is no CPU {last}: Linux numbers them from 0 to {_MAX_CPUS - 1} at most."
            )
        chosen |= (2 << last) - (1 << first)
    return [cpu for cpu in range(chosen.bit_length()) if chosen >> cpu & 1]
