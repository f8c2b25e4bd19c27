"""The parts of perf's `data_src` word, and perf's names for their values.

include/pyperfbpf/data_src.h decodes the same word in the kernel, and a test holds that the two agree.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pyperfbpf.fields.store import Array

LEVEL_NA = 15

#: The named values of each part, in the order of enum ppb_mem_field.
VALUES: Mapping[str, Mapping[str, int]] = {
    "mem_op": {"na": 1, "load": 2, "store": 4, "pfetch": 8, "exec": 16},
    "mem_lvl": {
        "l1": 1,
        "l2": 2,
        "l3": 3,
        "l4": 4,
        "l2_mhb": 5,
        "msc": 6,
        "l0": 7,
        "uncached": 8,
        "cxl": 9,
        "io": 10,
        "any_cache": 11,
        "lfb": 12,
        "ram": 13,
        "pmem": 14,
        "na": LEVEL_NA,
    },
    "mem_snoop": {"na": 1, "none": 2, "hit": 4, "miss": 8, "hitm": 16, "fwd": 32, "peer": 64},
    "mem_remote": {"na": 0, "remote": 1},
    "mem_lock": {"na": 1, "locked": 2},
    "mem_dtlb": {
        "na": 1,
        "any_hit": 2,
        "any_miss": 4,
        "l1_hit": 10,
        "l1_miss": 12,
        "l2_hit": 18,
        "l2_miss": 20,
        "walk": 32,
        "os": 64,
        "fault": 64,
    },
    "mem_blk": {"na": 1, "by_data": 2, "by_addr": 4},
    "mem_hops": {"na": 0, "hops0": 1, "hops1": 2, "hops2": 3, "hops3": 4},
}

#: As in perf, any of these names can be compared with any field. Only the value of `na` depends on the field.
CONSTANTS: Mapping[str, int] = {name: n for part in VALUES.values() for name, n in part.items()} | {"na": 1}

_PLAIN = {"mem_op": (0, 5), "mem_lock": (24, 2), "mem_dtlb": (26, 7), "mem_blk": (40, 3), "mem_hops": (43, 3)}

#: PERF_MEM_LVL_* bits; the first match wins. Newer kernels number "L3 or remote cache" as any_cache.
_OLDER_LEVELS = {
    "l1": 0x8,
    "lfb": 0x10,
    "l2": 0x20,
    "any_cache": 0xC00,
    "l3": 0x40,
    "ram": 0x380,
    "io": 0x1000,
    "uncached": 0x2000,
}
_OLDER_HIT_IN_REMOTE_RAM = 0x102
_OLDER_HIT, _OLDER_MISS, _OLDER_LOCAL, _OLDER_REMOTE = 0x2, 0x4, 0xF8, 0xF00


def bits(words: Array, lowest: int, width: int) -> Array:
    """Extracts `width` bits from each word, starting at bit `lowest`."""
    part: Array = words >> np.uint64(lowest)
    part &= np.uint64((1 << width) - 1)
    return part


def decode(words: Array, part: str) -> Array:
    """Extracts one part, such as "mem_lvl", from `data_src` words."""
    if part in _PLAIN:
        return bits(words, *_PLAIN[part]).astype(np.uint8)
    if part == "mem_snoop":
        snoop: Array = bits(words, 19, 5) | bits(words, 38, 2) << np.uint64(5)
        return snoop.astype(np.uint8)
    number, older = bits(words, 33, 4).astype(np.uint8), bits(words, 5, 14).astype(np.uint16)
    # Intel's driver gives the number of L3 to two kinds of miss: an unknown source, and another node's RAM.
    missed = older & (_OLDER_HIT | _OLDER_MISS) == _OLDER_MISS
    beyond = (number == VALUES["mem_lvl"]["l3"]) & (older == _OLDER_HIT_IN_REMOTE_RAM)
    # Ivy Bridge, and IBS under Linux 6.1, give no level number: they set only the older bits.
    unnumbered = np.flatnonzero((number == 0) | (number == LEVEL_NA) | missed | beyond)
    older = np.where(missed[unnumbered], 0, older[unnumbered])  # a level that was missed is not the source
    if part == "mem_remote":
        remote = bits(words, 37, 1).astype(np.uint8)
        remote[unnumbered] |= (older & _OLDER_REMOTE != 0) & (older & _OLDER_LOCAL == 0)
        return remote
    number[unnumbered] = np.select(
        [older & mask != 0 for mask in _OLDER_LEVELS.values()],
        [VALUES["mem_lvl"][name] for name in _OLDER_LEVELS],
        LEVEL_NA,
    )
    return number
