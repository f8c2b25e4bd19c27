"""What a processor's memory samples lack, as its model and the kernel's driver decide.

include/pyperfbpf/sample.h has the same rule for the weights, and a test holds that the two agree.
"""

from __future__ import annotations

import re

from pyperfbpf.fields.store import Machine

#: Intel's models from Ice Lake to Rocket Lake, and Tremont. Their PEBS records have one latency.
ONE_WEIGHT = frozenset({0x6A, 0x6C, 0x7D, 0x7E, 0x86, 0x8C, 0x8D, 0x96, 0x9C, 0x9D, 0xA7})
#: Sapphire and Emerald Rapids, Alder and Raptor Lake, and the servers with Crestmont cores. They have two.
TWO_WEIGHTS = frozenset({0x8F, 0x97, 0x9A, 0xAF, 0xB6, 0xB7, 0xBA, 0xBE, 0xBF, 0xCF})


def _model(cpuid: str | None, vendor: str, family: int) -> int | None:
    found = re.match(rf"{vendor},{family},(\d{{1,3}})\b", cpuid or "")
    return int(found[1]) if found else None


def has_ibs_errata(cpuid: str | None) -> bool:
    """Whether errata 1238, 1293 and 1347 apply: family 19h below model 10h."""
    return _model(cpuid, "AuthenticAMD", 0x19) in range(0x10)


def is_zen3(cpuid: str | None) -> bool:
    return has_ibs_errata(cpuid) or _model(cpuid, "AuthenticAMD", 0x19) in range(0x20, 0x60)


def is_before_zen4(cpuid: str | None) -> bool:
    return is_zen3(cpuid) or any(_model(cpuid, "AuthenticAMD", f) is not None for f in range(0x10, 0x19))


def pebs_weights(machine: Machine) -> int:
    """How many of the three weights can be trusted. Some kernels leave the others uninitialised."""
    model = _model(machine.cpuid, "GenuineIntel", 6)
    if model is None:
        return 3
    version = re.match(r"(\d{1,3})\.(\d{1,3})", machine.release or "")
    knows_the_third = not version or (int(version[1]), int(version[2])) >= (6, 3)
    return 1 if model in ONE_WEIGHT else 3 if knows_the_third and model not in TWO_WEIGHTS else 2
