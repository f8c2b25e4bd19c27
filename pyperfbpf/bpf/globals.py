"""An object's global variables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from pyperfbpf.bpf.btf import Variable, damaged
from pyperfbpf.bpf.ctype import ctypes_of
from pyperfbpf.bpf.encode import encode
from pyperfbpf.bpf.names import Names
from pyperfbpf.bpf.raw import MMAPABLE, RDONLY_PROG, RawMap
from pyperfbpf.bpf.shapes import Scalar, Shape
from pyperfbpf.errors import UnknownName, UsageError


class _NoSuchGlobal(UnknownName, AttributeError):
    """The error for `globals.name`. It is an AttributeError too, so that hasattr works."""


class Globals(Mapping[str, Any]):
    """Variables by name, as `globals["name"]` or `globals.name`. Assigning to either writes the variable.

    As with the members of a ctypes struct, a number is read at once, and an array or struct is a live view.
    """

    _variables: Names[Variable]
    _sections: Mapping[str, RawMap]
    _shape: Callable[[int], Shape]
    _mapped: dict[str, Any]

    def __init__(
        self, variables: Names[Variable], sections: Mapping[str, RawMap], shape: Callable[[int], Shape]
    ) -> None:
        vars(self).update(_variables=variables, _sections=sections, _shape=shape, _mapped={})

    def __getitem__(self, name: str) -> Any:
        variable = self._variables[name]
        shape, section = self._checked_shape(variable), self._sections[variable.section]
        if _is_shared(section) and not isinstance(shape, Scalar):
            return ctypes_of(shape).from_buffer(self._memory(variable), variable.offset)
        memory = self._memory(variable) if _is_shared(section) else section.lookup(bytes(4))
        value = ctypes_of(shape).from_buffer_copy(memory, variable.offset)
        if isinstance(shape, Scalar):
            vars(value)["write_back"] = partial(self.__setitem__, name)
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        variable = self._variables[name]
        section = self._sections[variable.section]
        if section.flags & RDONLY_PROG:
            raise UsageError(f"`{name}` is const. Set it before loading: BpfObject(..., constants={{...}}).")
        data = encode(self._checked_shape(variable), value, f"`{name}`")
        place = slice(variable.offset, variable.offset + len(data))
        if _is_shared(section):
            self._memory(variable)[place] = data
        else:
            whole = bytearray(section.lookup(bytes(4)) or b"")
            whole[place] = data
            section.update(bytes(4), bytes(whole))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not vars(self):
            raise AttributeError(name)
        try:
            return self[name]
        except UnknownName as error:
            raise _NoSuchGlobal(str(error)) from None

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def __repr__(self) -> str:
        return repr(self._variables)

    def _checked_shape(self, variable: Variable) -> Shape:
        shape = self._shape(variable.type_id)
        if variable.offset + shape.size > self._sections[variable.section].value_size:
            raise damaged(f"`{variable.name}` lies outside its section")
        return shape

    def _memory(self, variable: Variable) -> Any:
        # We map the section ourselves. Closing the object ends libbpf's mapping, while views may still be in
        # use.
        memory = self._mapped.get(variable.section)
        if memory is None:
            memory = self._mapped[variable.section] = self._sections[variable.section].memory()
        return memory

    def _close(self) -> None:
        self._mapped.clear()


def _is_shared(section: RawMap) -> bool:
    """Says whether a section can be mapped into this process.

    Constants cannot, because they are frozen. Nor can a section whose variables are all static, because
    libbpf does not ask for it.
    """
    return section.flags & (MMAPABLE | RDONLY_PROG) == MMAPABLE
