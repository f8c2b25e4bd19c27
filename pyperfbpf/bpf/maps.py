"""Maps as Python mappings."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterator, MappingView, MutableMapping, ValuesView
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyperfbpf.bpf.ctype import ctypes_of, dtype_of
from pyperfbpf.bpf.encode import encode, is_sequence
from pyperfbpf.bpf.raw import MMAPABLE, MapType, RawMap, Rows
from pyperfbpf.bpf.shapes import Array, Shape
from pyperfbpf.caching import cached_property
from pyperfbpf.errors import UsageError

_ARRAYS = (MapType.ARRAY, MapType.PERCPU_ARRAY)


class Map(MutableMapping[Any, Any]):
    """A BPF map, used like a dict. `BpfObject.maps` holds them.

    Reading gives copies of keys and values as ctypes objects. Writing takes those, or plain Python values.
    The value of a per-CPU map is an array with one item for each possible CPU.
    """

    def __init__(
        self, raw: RawMap, key: Callable[[], Shape], value: Callable[[], Shape], owner: object
    ) -> None:
        self._raw = raw
        self._find_key, self._find_value = key, value
        # Holding the BpfObject keeps it from being collected, which would detach its programs.
        self._owner = owner

    @cached_property
    def _key(self) -> Shape:
        return self._find_key()

    @cached_property
    def _value(self) -> Shape:
        return self._find_value()

    @cached_property
    def _entry(self) -> Shape:
        return Array(self._value, self._raw.copies) if self._raw.per_cpu else self._value

    @property
    def name(self) -> str:
        return self._raw.name

    @property
    def max_entries(self) -> int:
        return self._raw.entries

    @property
    def key_type(self) -> Any:
        return ctypes_of(self._key)

    @property
    def value_type(self) -> Any:
        """For a per-CPU map, the type of one CPU's value."""
        return ctypes_of(self._value)

    def fileno(self) -> int:
        return self._raw.fileno()

    def __getitem__(self, key: Any) -> Any:
        data = self._raw.lookup(self._encode_key(key))
        if data is None:
            raise KeyError(key)
        if self._raw.per_cpu:
            data = self._unpadded(np.frombuffer(data, np.uint8)).tobytes()
        return ctypes_of(self._entry).from_buffer_copy(data)

    def __setitem__(self, key: Any, value: Any) -> None:
        raw, what = self._raw, f"a value of {self._raw.what}"
        if not raw.per_cpu:
            data = encode(self._value, value, what)
        elif is_sequence(value) and len(value) == raw.copies:
            data = b"".join(encode(self._value, item, what).ljust(raw.stride, b"\0") for item in value)
        else:
            raise UsageError(
                f"{raw.what} is per-CPU: give a list of {raw.copies} values, one a possible CPU."
            )
        raw.update(self._encode_key(key), data)

    def __delitem__(self, key: Any) -> None:
        if self._raw.kind in _ARRAYS:
            raise UsageError(
                f"{self._raw.what} is an array, so every key exists. Store zeros, or use clear()."
            )
        if not self._raw.delete(self._encode_key(key)):
            raise KeyError(key)

    def __iter__(self) -> Iterator[Any]:
        return _objects(self._key, self._raw.dump()[0])

    def __len__(self) -> int:
        self._raw.handle.check()
        return self._raw.entries if self._raw.kind in _ARRAYS else len(self._raw.dump()[0])

    def items(self) -> ItemsView[Any, Any]:
        """The entries as they are now."""
        return _Items(self)

    def values(self) -> ValuesView[Any]:
        return _Values(self)

    def clear(self) -> None:
        """Deletes every key; in an array, zeroes every value."""
        keys, values = self._raw.dump()
        if self._raw.kind in _ARRAYS:
            for key in keys[values.any(axis=1)]:
                self._raw.update(key.tobytes(), bytes(values.shape[1]))
        else:
            for key in keys:
                self._raw.delete(key.tobytes())

    def to_numpy(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """A copy of all keys and all values. Structs are structured arrays; CPUs are a second axis."""
        keys, values = self._read()
        return _typed(self._key, keys, self._key.size), _typed(self._entry, values, self._entry.size)

    def view(self) -> NDArray[Any]:
        """The values of a BPF_F_MMAPABLE array, live and writable. After close it keeps the last ones."""
        raw = self._raw
        raw.handle.check()
        if raw.kind != MapType.ARRAY or not raw.flags & MMAPABLE:
            raise UsageError(
                f"{raw.what} has no memory to share: only an array declared with "
                "`__uint(map_flags, BPF_F_MMAPABLE)` has. to_numpy() copies any map."
            )
        rows = np.frombuffer(raw.memory(), np.uint8).reshape(raw.entries, -1)
        return _typed(self._value, rows, rows.shape[1])

    def __repr__(self) -> str:
        return f"<{self._raw.what}: {self._key.name} -> {self._entry.name}>"

    def _encode_key(self, key: Any) -> bytes:
        return encode(self._key, key, f"a key of {self._raw.what}")

    def _read(self) -> tuple[Rows, Rows]:
        keys, values = self._raw.dump()
        return keys, self._unpadded(values)

    def _unpadded(self, values: Rows) -> Rows:
        raw = self._raw
        trimmed = values.reshape(-1, raw.copies, raw.stride)[:, :, : raw.value_size]
        return np.ascontiguousarray(trimmed).reshape(-1, raw.copies * raw.value_size)


def _objects(shape: Shape, rows: Rows) -> Iterator[Any]:
    """Returns the rows as ctypes values that share the rows' memory."""
    # Not `type * n`: ctypes would cache an array type for every length.
    base = ctypes_of(shape) * 0
    array: Any = type("rows", (base,), {"_length_": len(rows)})
    return iter(array.from_buffer(rows) if len(rows) else ())


def _typed(shape: Shape, rows: Rows, stride: int) -> NDArray[Any]:
    padded = np.dtype({"names": ["value"], "formats": [dtype_of(shape)], "itemsize": stride})
    return rows.reshape(-1).view(padded)["value"]


class _Snapshot(MappingView):
    """A view that reads the whole map once. Python's own views would make a system call for every key."""

    _mapping: Map

    def __init__(self, mapping: Map) -> None:
        super().__init__(mapping)
        self._keys, self._values = mapping._read()

    def __len__(self) -> int:
        return len(self._keys)


class _Values(_Snapshot, ValuesView[Any]):
    def __iter__(self) -> Iterator[Any]:
        return _objects(self._mapping._entry, self._values)

    def __contains__(self, value: object) -> bool:
        return value in iter(self)


class _Items(_Snapshot, ItemsView[Any, Any]):
    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        owner = self._mapping
        return zip(_objects(owner._key, self._keys), _objects(owner._entry, self._values), strict=True)

    def __contains__(self, item: object) -> bool:
        return any(item == entry for entry in self)
