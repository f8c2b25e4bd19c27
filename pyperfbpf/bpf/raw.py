"""Maps and programs as the bpf system call sees them: descriptors and bytes, with no types."""

from __future__ import annotations

import enum
import errno
import mmap
import os
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.handle import descriptor
from pyperfbpf.bpf.messages import failure, libbpf_messages, refusal
from pyperfbpf.errors import BpfError, Error, UnsupportedError, UsageError, printable

Rows = NDArray[np.uint8]

NO_PREALLOC = 1 << 0
RDONLY_PROG = 1 << 7
MMAPABLE = 1 << 10
PRESERVE_ELEMS = 1 << 11

_ENOTSUPP = 524  # the kernel's own, which is not in errno.h
_BATCH_BYTES = 4 << 20
_LOG_BYTES = (1 << 24) - 1
_INSTRUCTION_SIZE = 8


class MapType(enum.IntEnum):
    """The kinds of map that we treat specially or name in messages, numbered as in enum bpf_map_type."""

    HASH = 1
    ARRAY = 2
    PROG_ARRAY = 3
    PERF_EVENT_ARRAY = 4
    PERCPU_HASH = 5
    PERCPU_ARRAY = 6
    STACK_TRACE = 7
    CGROUP_ARRAY = 8
    LRU_HASH = 9
    LRU_PERCPU_HASH = 10
    LPM_TRIE = 11
    ARRAY_OF_MAPS = 12
    HASH_OF_MAPS = 13
    PERCPU_CGROUP_STORAGE = 21
    RINGBUF = 27
    TASK_STORAGE = 29


_PER_CPU = {kind for kind in MapType if "PERCPU" in kind.name}


def kind_name(kind: int) -> str:
    return next((known.name.lower() for known in MapType if known == kind), f"type {kind}")


def options(name: str, **fields: object) -> Any:
    """Makes one of libbpf's option structs, which all begin with their own size."""
    return ffi.new(f"struct {name} *", {"sz": ffi.sizeof(f"struct {name}"), **fields})


def describe(fd: int, struct_name: str) -> Any:
    """Has the kernel fill in a `bpf_map_info` or a `bpf_prog_info`."""
    info = ffi.new(f"struct {struct_name} *")
    if (result := lib.bpf_obj_get_info_by_fd(fd, info, ffi.new("uint32_t *", ffi.sizeof(info[0])))) < 0:
        raise failure("inspect a BPF map or program", -result)
    return info


class RawMap:
    """A map whose keys and values are plain bytes.

    The value of a per-CPU map is `copies` values in a row, each padded to `stride` bytes. `types` are a
    descriptor of BTF and the ids of the key and the value in it, for the kinds of map that need them.
    """

    def __init__(
        self,
        kind: MapType,
        name: str,
        key_size: int,
        value_size: int,
        entries: int,
        flags: int = 0,
        *,
        types: tuple[int, int, int] = (0, 0, 0),
    ) -> None:
        settings = options("bpf_map_create_opts", map_flags=flags)
        settings.btf_fd, settings.btf_key_type_id, settings.btf_value_type_id = types
        with libbpf_messages():
            fd = lib.bpf_map_create(kind, name.encode(), key_size, value_size, entries, settings)
        if fd < 0:
            raise failure(f"create map `{name}`", -fd)
        self._own(fd, name)

    @classmethod
    def duplicate(cls, fd: int, name: str) -> RawMap:
        """Opens the map behind a descriptor that someone else owns and will close."""
        self = cls.__new__(cls)
        try:
            self._own(os.dup(fd), name)
        except OSError as error:
            raise failure(f"open map `{name}`", error.errno or 0) from None
        return self

    def _own(self, fd: int, name: str) -> None:
        self.name = name
        self.what = f"map `{printable(name)}`"
        self.handle = descriptor(fd, self.what)
        info = describe(fd, "bpf_map_info")
        self.id: int = info.id
        self.kind: int = info.type
        self.key_size: int = info.key_size
        self.value_size: int = info.value_size
        self.entries: int = info.max_entries
        self.flags: int = info.map_flags
        self.per_cpu = self.kind in _PER_CPU
        self.copies: int = lib.libbpf_num_possible_cpus() if self.per_cpu else 1
        if self.copies < 0:
            self.close()
            if -self.copies in (errno.EMFILE, errno.ENFILE):
                raise failure(f"open {self.what}", -self.copies)
            raise UnsupportedError(
                f"{self.what} is per-CPU, but /sys/devices/system/cpu/possible cannot be read. Mount /sys."
            )
        self.stride = -(-self.value_size // 8) * 8 if self.per_cpu else self.value_size

    def fileno(self) -> int:
        with self.handle as fd:
            return fd

    def close(self) -> None:
        self.handle.close()

    def lookup(self, key: bytes) -> bytes | None:
        value = ffi.new("char[]", self.copies * self.stride)
        with self.handle as fd:
            result = lib.bpf_map_lookup_elem(fd, self._sized(key, self.key_size), value)
        return bytes(ffi.buffer(value)) if self._found("read", result) else None

    def update(self, key: bytes, value: bytes) -> None:
        key, value = self._sized(key, self.key_size), self._sized(value, self.copies * self.stride)
        with self.handle as fd:
            result = lib.bpf_map_update_elem(fd, key, value, 0)
        if result == -errno.E2BIG:
            raise BpfError(f"{self.what} has no room for this key: its max_entries is {self.entries}.")
        self._check("write to", result)

    def update_all(self, keys: NDArray[Any], values: NDArray[Any]) -> None:
        """Writes an element for each item of the two arrays, with one system call."""
        assert (keys.nbytes, values.nbytes) == (
            len(keys) * self.key_size,
            len(keys) * self.copies * self.stride,
        )
        count = ffi.new("uint32_t *", len(keys))
        with self.handle as fd:
            result = lib.bpf_map_update_batch(
                fd, ffi.from_buffer(keys), ffi.from_buffer(values), count, ffi.NULL
            )
        self._check("write to", result)

    def freeze(self) -> None:
        """Refuses all writes from user space from now on."""
        with self.handle as fd:
            self._check("freeze", lib.bpf_map_freeze(fd))

    def delete(self, key: bytes) -> bool:
        """Deletes a key, and returns whether it was there."""
        with self.handle as fd:
            return self._found("delete from", lib.bpf_map_delete_elem(fd, self._sized(key, self.key_size)))

    def dump(self) -> tuple[Rows, Rows]:
        """Returns all keys and all values, as two arrays of bytes with a row for each entry."""
        width = self.copies * self.stride
        batch = max(1, min(self.entries, _BATCH_BYTES // max(1, self.key_size + width)))
        # The kernel's cursor is a bucket number or a key, by the kind of map.
        cursor, start = ffi.new("char[]", max(8, self.key_size)), ffi.NULL
        all_keys, all_values = [], []
        with self.handle as fd:
            while True:
                keys, values = np.empty((batch, self.key_size), np.uint8), np.empty((batch, width), np.uint8)
                count = ffi.new("uint32_t *", batch)
                result = lib.bpf_map_lookup_batch(
                    fd, start, cursor, ffi.from_buffer(keys), ffi.from_buffer(values), count, ffi.NULL
                )
                if result in (-_ENOTSUPP, -errno.EINTR):  # EINTR: it gave up at a key with no value
                    return self._dump_one_by_one(fd)
                if result == -errno.ENOSPC:  # one hash bucket holds more than a batch
                    batch *= 2
                    continue
                more = self._found("read", result)
                all_keys.append(keys[: count[0]])
                all_values.append(values[: count[0]])
                if not more:
                    return np.concatenate(all_keys), np.concatenate(all_values)
                start = cursor

    def _dump_one_by_one(self, fd: int) -> tuple[Rows, Rows]:
        """Reads the kinds of map that have no batched read, such as stack traces."""
        found: dict[bytes, bytes] = {}
        key, following = ffi.NULL, ffi.new("char[]", self.key_size)
        while self._found("list", lib.bpf_map_get_next_key(fd, key, following)):
            key = bytes(ffi.buffer(following))
            if (value := self.lookup(key)) is not None:
                found[key] = value
        keys = np.frombuffer(bytearray().join(found), np.uint8)
        values = np.frombuffer(bytearray().join(found.values()), np.uint8)
        return keys.reshape(len(found), self.key_size), values.reshape(len(found), self.copies * self.stride)

    def memory(self) -> Any:
        """The memory of an array made with MMAPABLE, which stays mapped while anything refers to it."""
        size = self.entries * (-(-self.value_size // 8) * 8)
        with self.handle as fd:
            address = lib.mmap(ffi.NULL, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0)
        if address == ffi.cast("void *", -1):
            raise failure(f"map the memory of {self.what}", ffi.errno)
        return ffi.buffer(ffi.gc(address, lambda mapped: lib.munmap(mapped, size)), size)

    def _sized(self, data: bytes, size: int) -> bytes:
        if len(data) != size:
            raise UsageError(f"{self.what} takes {size} bytes here, not {len(data)}.")
        return bytes(data)

    def _found(self, verb: str, result: int) -> bool:
        if result == -errno.ENOENT:
            return False
        self._check(verb, result)
        return True

    def _check(self, verb: str, result: int) -> None:
        if result == -_ENOTSUPP:
            raise BpfError(f"cannot {verb} {self.what}: the kernel does not offer that for its kind of map.")
        if result < 0:
            raise failure(f"{verb} {self.what}", -result)


def load_program(
    name: str,
    instructions: bytes,
    btf_fd: int,
    functions: Sequence[tuple[int, int]],
    kind: int = lib.BPF_PROG_TYPE_PERF_EVENT,
    **more: int,
) -> int:
    """Loads a program. `functions` holds each function's first instruction and BTF id, and `more` libbpf's options."""
    table = ffi.from_buffer(b"".join(struct.pack("II", *function) for function in functions))
    settings = options("bpf_prog_load_opts", **more)
    if functions:
        settings.prog_btf_fd, settings.func_info = btf_fd, table
        settings.func_info_cnt, settings.func_info_rec_size = len(functions), struct.calcsize("II")
    code = ffi.from_buffer(instructions)

    def load() -> int:
        with libbpf_messages():
            fd: int = lib.bpf_prog_load(
                kind,
                name.encode(),
                b"Dual MIT/GPL",
                ffi.cast("struct bpf_insn *", code),
                len(instructions) // _INSTRUCTION_SIZE,
                settings,
            )
        return fd

    if (fd := load()) >= 0:
        return fd
    if -fd in (errno.EMFILE, errno.ENFILE):
        raise failure(f"load `{name}`", -fd)
    code_without_log = -fd  # logging slows the verifier, so only a refused program pays for it
    log = ffi.new("char[]", _LOG_BYTES)
    settings.log_buf, settings.log_size, settings.log_level = log, _LOG_BYTES, 1
    if (fd := load()) >= 0:
        return fd
    text = ffi.string(log).decode(errors="backslashreplace")
    error: Error = refusal(name, text) if text.strip() else failure(f"load `{name}`", code_without_log)
    raise error


def attach_raw_tracepoint(name: str | None, program: int) -> int:
    """Gives a descriptor, which detaches the program when it is closed. A `tp_btf` program takes no name."""
    with libbpf_messages():
        link: int = lib.bpf_raw_tracepoint_open(name.encode() if name else ffi.NULL, program)
    if link < 0:
        raise failure(f"attach to {name or 'a tracepoint'}", -link)
    return link


def run_program(fd: int) -> int:
    """Runs a raw_tp program once, in this thread, and gives its return value."""
    settings = options("bpf_test_run_opts")
    if (result := lib.bpf_prog_test_run_opts(fd, settings)) < 0:
        raise failure("run a BPF program", -result)
    return int(settings.retval)
