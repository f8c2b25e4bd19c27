"""Opens a compiled BPF object, configures it and loads it into the kernel."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.btf import Btf, Variable
from pyperfbpf.bpf.constants import set_constants
from pyperfbpf.bpf.ctype import ctypes_of
from pyperfbpf.bpf.globals import Globals
from pyperfbpf.bpf.handle import Handle
from pyperfbpf.bpf.image import Source, read_image
from pyperfbpf.bpf.maps import Map
from pyperfbpf.bpf.messages import failure, libbpf_messages
from pyperfbpf.bpf.names import Names, unknown
from pyperfbpf.bpf.perf_buffer import PerfBuffer
from pyperfbpf.bpf.programs import Program
from pyperfbpf.bpf.raw import MapType, RawMap, kind_name, options
from pyperfbpf.bpf.ring_buffer import RingBuffer
from pyperfbpf.bpf.shapes import Array, Shape, unsigned, untyped
from pyperfbpf.caching import cached_property
from pyperfbpf.errors import FormatError, UsageError
from pyperfbpf.privileges import explains_shortage, require_descriptors

_STACK_BUILD_ID = 1 << 5


class _Declared(NamedTuple):
    """A map as the object declares it. We note this early, since libbpf forgets it when a map is shared."""

    pointer: Any
    kind: int
    key_size: int
    value_size: int
    key_type: int
    value_type: int


class BpfObject:
    """A compiled BPF object, loaded into the kernel until it is closed.

    `constants` sets `const volatile` variables by name. `maps` puts existing maps in the place of those
    that the object declares. `programs` names those to load; by default that is all but those in SEC("?...").

    The attributes `programs`, `maps`, `globals` and `types` give its parts by name.
    """

    @explains_shortage
    def __init__(
        self,
        path_or_bytes: Source,
        constants: Mapping[str, object] | None = None,
        maps: Mapping[str, Map | RingBuffer | RawMap] | None = None,
        programs: Iterable[str] | None = None,
    ) -> None:
        for name, given in (("constants", constants), ("maps", maps)):
            if not isinstance(given, Mapping | None):
                raise UsageError(f"`{name}` is a dict by name, not {type(given).__name__}.")
        self._image, self._label = read_image(path_or_bytes)
        self._links: set[Handle[Any]] = set()
        self._handle: Handle[Any] = Handle(self._open(), partial(_release, self._links), self._label)
        self._parts = ExitStack()
        try:
            with self._handle as pointer:
                if programs is not None:
                    self._choose(pointer, programs)
                self._load(pointer, constants or {}, maps or {})
        except BaseException:
            self.close()
            raise

    @cached_property
    def types(self) -> Mapping[str, Any]:
        """The ctypes type of each struct, union, enum and typedef in the object's BTF."""
        named = self._btf.named_types() if self._btf else {}
        return _Types(self._names("type", named), self._shape)

    def close(self) -> None:
        """Detaches every link and releases the programs and maps."""
        self._handle.close()
        self._parts.close()

    def __enter__(self) -> BpfObject:
        self._handle.check()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<BpfObject: {self._label}{', closed' if self._handle.closed else ''}>"

    def _open(self) -> Any:
        # The kernel shows this name before those of the data sections.
        name = ffi.new("char[]", os.path.basename(self._label).partition(".")[0].encode())
        settings = options("bpf_object_open_opts", object_name=name)
        with libbpf_messages() as warnings:
            pointer, code = lib.bpf_object__open_mem(self._image, len(self._image), settings), ffi.errno
        if not pointer:
            raise failure(f"open {self._label}", code, warnings)
        return pointer

    def _choose(self, pointer: Any, names: Iterable[str]) -> None:
        if not isinstance(names, Iterable):
            raise UsageError(f"`programs` is a list of names, not {type(names).__name__}.")
        chosen = [names] if isinstance(names, str) else list(names)
        known = {
            Program(program, self).name: program for program in _each(lib.bpf_object__next_program, pointer)
        }
        for name in chosen:
            if not isinstance(name, str) or name not in known:
                raise unknown("program", name, self._label, known)
        for name, program in known.items():
            lib.bpf_program__set_autoload(program, name in chosen)

    def _load(self, pointer: Any, constants: Mapping[str, object], shared: Mapping[str, Any]) -> None:
        btf = lib.bpf_object__btf(pointer)
        self._btf = Btf(btf) if btf else None
        variables = {variable.name: variable for variable in self._btf.variables()} if self._btf else {}
        if self._btf:
            set_constants(pointer, self._btf, variables, constants, self._label)
        elif constants:
            raise FormatError(
                f"{self._label} has no BTF, so its constants have no names. Compile it with -g."
            )
        declared = dict(_declared_maps(pointer))
        # libbpf opens each map and program, and we open each map again. It also needs a few for a moment.
        maps = len(list(_each(lib.bpf_object__next_map, pointer)))
        require_descriptors(
            2 * maps + sum(map(lib.bpf_program__autoload, _each(lib.bpf_object__next_program, pointer))) + 3
        )
        _give_up_on_module_types(pointer)
        with libbpf_messages() as warnings:
            for name, replacement in shared.items():
                self._share(name, replacement, declared)
            result = lib.bpf_object__load(pointer)
        if result < 0:
            raise failure(f"load {self._label}", -result, warnings)

        programs = [Program(program, self) for program in _each(lib.bpf_object__next_program, pointer)]
        self.programs: Mapping[str, Program] = self._names("program", {p.name: p for p in programs})
        self.maps: Mapping[str, Any] = self._names(
            "map", {n: self._map(n, m, shared.get(n)) for n, m in declared.items()}
        )
        arrays = [
            self.maps[name]
            for name in self.maps
            if name not in shared and isinstance(self.maps[name], PerfBuffer)
        ]
        # A record that is sent before its ring exists would vanish, without even being counted.
        if arrays and any(program._sends_perf_records() for program in programs):
            for array in arrays:
                array._descriptor_to_poll()
        self.globals = self._globals(pointer, variables)

    def _share(self, name: str, replacement: object, declared: Mapping[str, _Declared]) -> None:
        if name not in declared:
            raise unknown("map", name, self._label, declared)
        own = declared[name]
        # Only our own code passes a RawMap, and it may choose other sizes than the object declares.
        if isinstance(replacement, RawMap):
            raw = replacement
        elif isinstance(replacement, Map | RingBuffer):
            raw = replacement._raw
            wanted, given = _layout(own), _layout(raw)
            if wanted != given:
                raise UsageError(f"{self._label} declares `{name}` as {wanted}, but {raw.what} is {given}.")
        else:
            raise UsageError(
                f"maps[{name!r}] must be another object's map, not {type(replacement).__name__}."
            )
        with raw.handle as fd:
            if (result := lib.bpf_map__reuse_fd(own.pointer, fd)) < 0:
                raise failure(f"share {raw.what}", -result)

    def _raw_map(self, pointer: Any, name: str) -> RawMap:
        raw = RawMap.duplicate(lib.bpf_map__fd(pointer), name)
        self._parts.callback(raw.close)
        return raw

    def _map(self, name: str, declared: _Declared, shared: object) -> Map | RingBuffer:
        if isinstance(shared, PerfBuffer):  # an array has one ring for each CPU, and so one reader
            return shared
        raw = self._raw_map(declared.pointer, name)
        if raw.kind == MapType.RINGBUF:
            ring = RingBuffer(
                raw, partial(self._shape, declared.value_type) if declared.value_type else None, self
            )
            self._parts.callback(ring._close)
            return ring

        def typed(type_id: int, size: int) -> Shape | None:
            return shape if type_id and (shape := self._shape(type_id)).size == size else None

        def key() -> Shape:
            return typed(declared.key_type, raw.key_size) or untyped(raw.key_size)

        def value() -> Shape:
            if shape := typed(declared.value_type, raw.value_size):
                return shape
            if raw.kind == MapType.STACK_TRACE and not raw.flags & _STACK_BUILD_ID:
                return Array(unsigned(8), raw.value_size // 8)
            return untyped(raw.value_size)

        if raw.kind != MapType.PERF_EVENT_ARRAY:
            return Map(raw, key, value, self)
        array = PerfBuffer(Map(raw, key, value, self))
        self._parts.callback(array._close)
        return array

    def _globals(self, pointer: Any, variables: Mapping[str, Variable]) -> Globals:
        sections = {}
        for name in {variable.section for variable in variables.values()}:
            if section := lib.bpf_object__find_map_by_name(pointer, name.encode()):
                sections[name] = self._raw_map(section, name)
        stored = {name: variable for name, variable in variables.items() if variable.section in sections}
        found = Globals(self._names("global", stored), sections, self._shape)
        self._parts.callback(found._close)
        return found

    def _names(self, noun: str, members: Mapping[str, Any]) -> Names[Any]:
        return Names(noun, self._label, members, self._handle.check)

    def _shape(self, type_id: int) -> Shape:
        assert self._btf
        return self._btf.shape(type_id)


class _Types(Mapping[str, Any]):
    """The mapping behind `BpfObject.types`. It builds each ctypes type when it is first asked for."""

    def __init__(self, ids: Names[int], shape: Callable[[int], Shape]) -> None:
        self._ids = ids
        self._shape = shape

    def __getitem__(self, name: str) -> Any:
        keyword, _, tag = str(name).partition(" ")
        return ctypes_of(self._shape(self._ids[tag if keyword in ("struct", "union", "enum") else name]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)


def _release(links: set[Handle[Any]], pointer: Any) -> None:
    """Closes the links before the object, because a USDT link writes into its object as it detaches."""
    for link in list(links):  # a copy, since another thread may be closing one
        link.close()
    links.clear()
    lib.bpf_object__close(pointer)


def _each(following: Callable[[Any, Any], Any], pointer: Any) -> Iterator[Any]:
    item = ffi.NULL
    while item := following(pointer, item):
        yield item


def _give_up_on_module_types(pointer: Any) -> None:
    """libbpf looks in the modules' BTF for whatever the kernel's own lacks, such as a weak kfunc.

    That takes CAP_SYS_ADMIN, and libbpf 1.1 fails the whole load without it. It tries only once for each
    object, so we have it try here, in a look-up whose failure changes nothing.
    """
    program = lib.bpf_object__next_program(pointer, ffi.NULL)
    if program and lib.bpf_btf_get_next_id(0, ffi.new("uint32_t *")) == -errno.EPERM:
        with libbpf_messages():
            lib.bpf_program__set_attach_target(program, 0, b"no such function")


def _declared_maps(pointer: Any) -> Iterator[tuple[str, _Declared]]:
    for item in _each(lib.bpf_object__next_map, pointer):
        if lib.bpf_map__is_internal(item):
            continue
        kind, value_type = lib.bpf_map__type(item), lib.bpf_map__btf_value_type_id(item)
        if kind == MapType.RINGBUF and value_type:
            # `__type(value, ...)` tells us what the records are, but the kernel wants no value size here.
            lib.bpf_map__set_value_size(item, 0)
        sizes = lib.bpf_map__key_size(item), lib.bpf_map__value_size(item)
        name = os.fsdecode(ffi.string(lib.bpf_map__name(item)))
        yield name, _Declared(item, kind, *sizes, lib.bpf_map__btf_key_type_id(item), value_type)


def _layout(of: _Declared | RawMap) -> str:
    return f"{kind_name(of.kind)} with {of.key_size}-byte keys and {of.value_size}-byte values"
