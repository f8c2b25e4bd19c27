"""struct perf_event_attr, and the constants that go into it."""

from __future__ import annotations

import enum
import struct
from dataclasses import dataclass


class Type(enum.IntEnum):
    """The kinds of event that have a fixed number. Any other PMU gives its number in sysfs."""

    HARDWARE = 0
    SOFTWARE = 1
    TRACEPOINT = 2
    HW_CACHE = 3
    RAW = 4
    BREAKPOINT = 5


DUMMY = 9  # the software event that counts nothing, and only brings side-band records
BPF_OUTPUT = 10  # the software event whose samples a BPF program writes


class Flag(enum.IntFlag):
    """The attribute's bit fields, apart from precise_ip."""

    DISABLED = 1 << 0
    INHERIT = 1 << 1
    EXCLUDE_USER = 1 << 4
    EXCLUDE_KERNEL = 1 << 5
    EXCLUDE_HV = 1 << 6
    MMAP = 1 << 8
    COMM = 1 << 9
    FREQ = 1 << 10
    ENABLE_ON_EXEC = 1 << 12
    TASK = 1 << 13
    WATERMARK = 1 << 14
    MMAP_DATA = 1 << 17
    SAMPLE_ID_ALL = 1 << 18
    EXCLUDE_GUEST = 1 << 20
    EXCLUDE_CALLCHAIN_USER = 1 << 22
    MMAP2 = 1 << 23
    COMM_EXEC = 1 << 24
    USE_CLOCKID = 1 << 25
    BUILD_ID = 1 << 34
    INHERIT_THREAD = 1 << 35
    REMOVE_ON_EXEC = 1 << 36


LEVELS = Flag.EXCLUDE_USER | Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV

_LAYOUT = struct.Struct("<IIQQQQQIIQQQQIiQIHxxI4xQQ")
_PRECISE_SHIFT = 15


@dataclass(frozen=True)
class Attr:
    """The kernel's description of an event to open. perf_event_open(2) explains each member."""

    type: int
    config: int = 0
    period: int = 0  # a frequency under Flag.FREQ
    sample_type: int = 0  # fields.bits.Sample
    read_format: int = 0
    flags: int = 0
    wakeup: int = 0
    bp_type: int = 0
    config1: int = 0  # a breakpoint's address
    config2: int = 0  # a breakpoint's length
    branch_sample_type: int = 0
    sample_regs_user: int = 0
    sample_stack_user: int = 0
    clockid: int = 0
    sample_regs_intr: int = 0
    aux_watermark: int = 0
    sample_max_stack: int = 0
    aux_sample_size: int = 0
    sig_data: int = 0
    config3: int = 0
    precise: int = 0

    def pack(self) -> bytes:
        """Returns 128 bytes unless config3 is in use, because perf before 6.3 refuses a file with longer
        attributes.
        """
        values = dict(vars(self))
        values["flags"] |= values.pop("precise") << _PRECISE_SHIFT
        size = _LAYOUT.size if self.config3 else _LAYOUT.size - 8
        return _LAYOUT.pack(values.pop("type"), size, *values.values())[:size]

    @classmethod
    def unpack(cls, data: bytes) -> Attr:
        """Reads an attribute of any size: what an older one lacks is 0, as it is to the kernel."""
        kind, _, *values = _LAYOUT.unpack_from(data.ljust(_LAYOUT.size, b"\0"))
        precise = values[4] >> _PRECISE_SHIFT & 3
        values[4] &= ~(3 << _PRECISE_SHIFT)
        return cls(*(kind, *values, precise))
