"""The kernel's tables of unwinding rules: one for each file, whichever processes map it."""

from __future__ import annotations

import os
import struct
from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.raw import NO_PREALLOC, MapType, RawMap
from pyperfbpf.errors import BpfError
from pyperfbpf.fields.store import Array
from pyperfbpf.symbols.binaries import rules
from pyperfbpf.symbols.binaries.elf import Elf
from pyperfbpf.symbols.binaries.known_code import word_of

#: The kernel memory that one Profiler's tables may take, which is enough for 11 million rules.
MOST_BYTES = 128 << 20

_NODE_BYTES, _MOST_FILES = 4096, 8192
_NODE = np.dtype([("offsets", "u4", lib.PPB_NODE_ROWS), ("rules", "u8", lib.PPB_NODE_ROWS)])
_NO_OFFSET = 2**32 - 1

_MOST_REMEMBERED = 16 << 20  # bytes of our own memory
#: The rows of the files that were loaded last, oldest first.
_recent: dict[tuple[int, ...], tuple[Array, Array]] = {}


class FileKey(NamedTuple):
    """struct ppb_file_key: one version of one file, as BPF code knows it. Any write changes the ctime."""

    inode: int
    size: int
    ctime: int

    @classmethod
    def of(cls, status: os.stat_result) -> FileKey:
        return cls(status.st_ino % 2**32, status.st_size, status.st_ctime_ns % 2**64)


VDSO = FileKey(0, 0, 0)


class RuleTables:
    """The two maps that BPF code searches, which `stack` closes. One thread at a time may change them.

    A table is a B-tree, and its nodes are elements of a hash map. So memory is taken only as tables are loaded,
    and no change has to wait for running programs, as one to a map of maps would.
    """

    def __init__(self, stack: ExitStack) -> None:
        self._room = MOST_BYTES // _NODE_BYTES
        files = RawMap(
            MapType.HASH, "ppb_files", ffi.sizeof("struct ppb_file_key"), 8, _MOST_FILES, NO_PREALLOC
        )
        self.files = stack.enter_context(closing(files))
        nodes = RawMap(MapType.HASH, "ppb_nodes", 4, _NODE.itemsize, self._room, NO_PREALLOC)
        self.nodes = stack.enter_context(closing(nodes))
        self._loaded: dict[FileKey, range] = {}
        self._next_node: int = lib.PPB_FIRST_NODE

    def __contains__(self, key: FileKey) -> bool:
        return key in self._loaded

    def load(self, key: FileKey, fd: int) -> bool:
        """Builds and loads a file's table. Returns False if there is no room for it within the bounds.

        It raises BpfError if the kernel is short of memory, since this kind of map does not wait for more.
        """
        if not self._room or len(self._loaded) == _MOST_FILES:
            return False
        levels = _tree(*_remembered_rows(fd), self._next_node)
        count = sum(map(len, levels))
        if count > self._room:
            return False
        numbers = self._loaded[key] = range(self._next_node, self._next_node + count)
        self._room -= count
        try:
            for nodes in levels:
                first, self._next_node = self._next_node, self._next_node + len(nodes)
                self.nodes.update_all(np.arange(first, self._next_node, dtype=np.uint32), nodes)
            self.files.update(struct.pack("3Q", *key), struct.pack("Q", numbers[-1]))
        except BpfError:
            self._next_node = numbers.stop
            self.release(key)
            raise
        return True

    def release(self, key: FileKey) -> None:
        self.files.delete(struct.pack("3Q", *key))
        for number in reversed(self._loaded.pop(key)):
            self.nodes.delete(struct.pack("I", number))
            self._room += 1


def _remembered_rows(fd: int) -> tuple[Array, Array]:
    """Building rows is most of the start of a Profiler with stacks, so the next one in this process reuses them."""
    status = os.fstat(fd)
    key = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
    known = _recent.pop(key, None)
    rows = _recent[key] = known or _rows(fd)
    size = 0
    for other, (offsets, words) in reversed(
        _recent.copy().items()
    ):  # a copy, since other threads come here too
        if (size := size + offsets.nbytes + words.nbytes) > _MOST_REMEMBERED:
            _recent.pop(other, None)
    return rows


def _rows(fd: int) -> tuple[Array, Array]:
    """Code in a file that is not ELF, or is damaged, has no rules, and is crossed by its frame pointers."""
    try:
        file = Elf(fd)
        return rules.by_file_offset(file, rules.compact_rules(file))
    except OSError:
        return np.zeros(1, np.uint32), np.zeros(1, np.uint64)


def _tree(offsets: Array, words: Array, first_number: int) -> list[Array]:
    """Returns the nodes of each level, from the leaves up to the root. They are numbered in that order."""
    to_node = np.uint64(word_of(kind=lib.PPB_RULE_NODE))
    levels: list[Array] = []
    while True:
        full, rest = divmod(len(offsets), lib.PPB_NODE_ROWS)
        level = np.zeros(full + bool(rest), _NODE)
        level["offsets"][-1] = _NO_OFFSET
        for member, values in (("offsets", offsets), ("rules", words)):
            level[member][:full] = values[: len(values) - rest].reshape(full, lib.PPB_NODE_ROWS)
            level[member][-1, :rest] = values[len(values) - rest :]
        levels.append(level)
        if len(level) == 1:
            return levels
        numbers = np.arange(first_number, first_number + len(level), dtype=np.uint64)
        offsets, words = level["offsets"][:, 0], numbers << np.uint64(32) | to_node
        first_number += len(level)
