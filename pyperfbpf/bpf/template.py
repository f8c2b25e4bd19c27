"""Loads our own BPF objects quickly, as often as they are needed.

Nearly all the time that libbpf takes over an object goes into fitting its code to the running kernel's types. The
result depends on the kernel alone, so we have libbpf do that once for each process, and keep it as a `Template`.
An `Instance` then makes maps of its own and puts their descriptors into a copy of that code.

A template is plain memory. It holds no descriptor and records no id, namespace or privilege, so it stays right
after a fork, and the kernel checks each instance against the privileges that the process has by then.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.btf import Kind
from pyperfbpf.bpf.encode import encode
from pyperfbpf.bpf.globals import Globals
from pyperfbpf.bpf.messages import failure, libbpf_messages
from pyperfbpf.bpf.names import Names
from pyperfbpf.bpf.object import BpfObject, _each
from pyperfbpf.bpf.programs import Program
from pyperfbpf.bpf.raw import RDONLY_PROG, MapType, RawMap, attach_raw_tracepoint, describe, load_program

_INSTRUCTION = np.dtype([("opcode", "u1"), ("registers", "u1"), ("offset", "<i2"), ("immediate", "<i4")])
_LOAD_WIDE = 0x18
_NAMES_A_MAP = (1, 2)  # BPF_PSEUDO_MAP_FD and BPF_PSEUDO_MAP_VALUE, in place of the source register
_FIRST_KEY = bytes(4)


class _Map(NamedTuple):
    """What it takes to make a map like one of the object's."""

    #: The arguments of RawMap, from the kind to the flags.
    shape: tuple[MapType, str, int, int, int, int]
    #: The BTF ids of the key and the value. They are 0 if the kernel was not told them.
    types: tuple[int, int]
    #: What a section of global variables starts with. It is None for the maps that the object declares.
    contents: bytes | None


class _Program(NamedTuple):
    """A relocated program, and what the kernel must be told in order to load it."""

    instructions: bytes
    #: For each map that the program uses, the instructions that hold its descriptor.
    map_uses: Mapping[str, list[int]]
    kind: int
    options: Mapping[str, int]


class _Bare(BpfObject):
    """An object whose maps nobody will read, so that it needs no readers for them."""

    def _map(self, *arguments: Any) -> Any:
        return None


class Template:
    """An object whose code fits the running kernel, but refers to no maps yet."""

    def __init__(self, path: Path) -> None:
        with _Bare(path) as loaded, loaded._handle as pointer:
            assert loaded._btf
            self.label, self.btf = loaded._label, loaded._btf
            self.variables = {variable.name: variable for variable in self.btf.variables()}
            self.maps: dict[str, _Map] = {}
            names = {}
            for name, item in _maps_of(pointer, loaded):
                names[fd := lib.bpf_map__fd(item)] = name
                self.maps[name] = _describe_map(fd, name, is_section=lib.bpf_map__is_internal(item))
            programs = (Program(each, loaded) for each in _each(lib.bpf_object__next_program, pointer))
            self.programs = {program.name: _describe_program(program, names) for program in programs}
        #: libbpf makes every map that a header declares. An instance makes only these.
        self.used_maps = {name for program in self.programs.values() for name in program.map_uses}


@cache
def template_of(path: Path) -> Template:
    return Template(path)


class Instance:
    """One use of one of our objects. A program is loaded when it is first asked for. `stack` closes everything.

    `constants` and `maps` are as for a BpfObject, except that a map may have other sizes than the object declares.
    """

    def __init__(
        self,
        stack: ExitStack,
        path: Path,
        constants: Mapping[str, object] | None = None,
        maps: Mapping[str, Any] | None = None,
    ) -> None:
        self._template = template = template_of(path)
        self._stack = stack = stack.enter_context(ExitStack())
        self._programs: dict[str, int] = {}
        self._btf_fd: int | None = None
        self._maps: dict[str, RawMap] = {}
        for name, given in (maps or {}).items():  # We keep them open, since their owner might close first.
            raw = given if isinstance(given, RawMap) else given._raw
            with raw.handle as fd:
                self._maps[name] = stack.enter_context(closing(RawMap.duplicate(fd, name)))
        sections = self._sections(constants or {})
        for name in sorted((template.used_maps | sections.keys()) - self._maps.keys()):
            self._maps[name] = self._make_map(template.maps[name], sections.get(name))
        variables = Names("global", template.label, template.variables, lambda: None)
        self.globals = Globals(variables, self._maps, template.btf.shape)
        stack.callback(self.globals._close)

    def instructions(self, program: str) -> bytes:
        """The code of a program, followed by the functions that it calls, with this instance's maps in it."""
        found = self._template.programs[program]
        code = np.frombuffer(found.instructions, _INSTRUCTION).copy()
        for name, uses in found.map_uses.items():
            code["immediate"][uses] = self._maps[name].fileno()
        return code.tobytes()

    def program(self, name: str) -> int:
        """The descriptor of the program with this name."""
        if name not in self._programs:
            found = self._template.programs[name]
            fd = load_program(name, self.instructions(name), 0, (), found.kind, **found.options)
            self._stack.callback(os.close, fd)
            self._programs[name] = fd
        return self._programs[name]

    def attach(self, name: str) -> None:
        """Attaches a `tp_btf` program to the tracepoint that its section names."""
        self._stack.callback(os.close, attach_raw_tracepoint(None, self.program(name)))

    def btf_fd(self) -> int:
        """The descriptor of the object's types."""
        if self._btf_fd is None:
            data = self._template.btf.raw()
            with libbpf_messages() as warnings:
                fd: int = lib.bpf_btf_load(data, len(data), ffi.NULL)
            if fd < 0:
                raise failure(f"load the types of {self._template.label}", -fd, warnings)
            self._stack.callback(os.close, fd)
            self._btf_fd = fd
        return self._btf_fd

    def function_type(self, name: str) -> int:
        """The BTF id of one of the object's functions."""
        found = self._template.btf.find(name, Kind.FUNC)
        assert found, name
        return found

    def _sections(self, constants: Mapping[str, object]) -> dict[str, bytearray]:
        """The first contents of each section of global variables."""
        template = self._template
        sections = {name: bytearray(each.contents) for name, each in template.maps.items() if each.contents}
        for name, value in constants.items():
            variable = template.variables[name]
            data = encode(template.btf.shape(variable.type_id), value, f"`{name}`")
            sections[variable.section][variable.offset : variable.offset + len(data)] = data
        return sections

    def _make_map(self, like: _Map, contents: bytearray | None) -> RawMap:
        # Task storage is the only kind of map of ours that the kernel refuses without its types.
        types = (self.btf_fd(), *like.types) if like.shape[0] == MapType.TASK_STORAGE else (0, 0, 0)
        made = self._stack.enter_context(closing(RawMap(*like.shape, types=types)))
        if contents:
            made.update(_FIRST_KEY, bytes(contents))
            if made.flags & RDONLY_PROG:  # The verifier treats them as constants only once they are frozen.
                made.freeze()
        return made


def _maps_of(pointer: Any, loaded: BpfObject) -> Iterator[tuple[str, Any]]:
    """A section of variables goes by the name that BTF has for it, and not by libbpf's longer one."""
    sections = {
        lib.bpf_object__find_map_by_name(pointer, name.encode()): name for name in loaded.globals._sections
    }
    for item in _each(lib.bpf_object__next_map, pointer):
        yield sections.get(item) or os.fsdecode(ffi.string(lib.bpf_map__name(item))), item


def _describe_map(fd: int, name: str, *, is_section: bool) -> _Map:
    info = describe(fd, "bpf_map_info")
    with closing(RawMap.duplicate(fd, name)) as raw:
        contents = raw.lookup(_FIRST_KEY) if is_section else None
    shape = (info.type, name, info.key_size, info.value_size, info.max_entries, info.map_flags)
    return _Map(shape, (info.btf_key_type_id, info.btf_value_type_id), contents)


def _describe_program(program: Program, map_names: Mapping[int, str]) -> _Program:
    instructions, uses = program._instructions(), dict[str, list[int]]()
    code = np.frombuffer(instructions, _INSTRUCTION)
    names_a_map = (code["opcode"] == _LOAD_WIDE) & np.isin(code["registers"] >> 4, _NAMES_A_MAP)
    for index in np.flatnonzero(names_a_map).tolist():
        uses.setdefault(map_names[int(code["immediate"][index])], []).append(index)
    options = {
        "expected_attach_type": lib.bpf_program__expected_attach_type(program._pointer),
        "attach_btf_id": describe(program.fileno(), "bpf_prog_info").attach_btf_id,
        "prog_flags": lib.bpf_program__flags(program._pointer),
    }
    return _Program(instructions, uses, lib.bpf_program__type(program._pointer), options)
