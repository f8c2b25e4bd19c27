"""Sets variables in an object that is open and not yet loaded."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.btf import Btf, Variable
from pyperfbpf.bpf.encode import encode
from pyperfbpf.bpf.names import unknown
from pyperfbpf.errors import FormatError, UsageError
from pyperfbpf.fields.machine import first_cpu


def set_constants(
    pointer: Any, btf: Btf, variables: Mapping[str, Variable], constants: Mapping[str, object], label: str
) -> None:
    automatic = {name: value for name, value in _cpu_identity().items() if name in variables}
    for name, value in {**automatic, **constants}.items():
        if name not in variables:
            raise unknown("constant", name, label, variables)
        variable = variables[name]
        if variable.section.startswith(".rodata") and not btf.is_volatile(variable.type_id):
            raise UsageError(
                f"`{name}` cannot be set, since the compiler has put its value into the code. "
                "Declare it `const volatile`."
            )
        data = encode(btf.shape(variable.type_id), value, f"`{name}`")
        size = ffi.new("size_t *")
        section = lib.bpf_object__find_map_by_name(pointer, variable.section.encode())
        memory = lib.bpf_map__initial_value(section, size)
        if not memory or variable.offset + len(data) > size[0]:
            raise FormatError(f"{label} is damaged: `{name}` lies outside its section. Compile it again.")
        ffi.memmove(ffi.cast("char *", memory) + variable.offset, data, len(data))


def _cpu_identity() -> dict[str, int]:
    """pyperfbpf.h needs these for IBS errata and the weights of PEBS. They are 0 on other machines than x86."""
    found = first_cpu()
    return {"ppb_cpu_family": int(found.get("cpu family", 0)), "ppb_cpu_model": int(found.get("model", 0))}
