"""`pb.label`, which names the work that a thread or an asyncio task is doing.

This module imports only the standard library, so a copy of it works in a program that lacks the rest of the
package. The labels that are in force are one `bytes` object, the record, in one ContextVar, where a profiler's BPF
code reads them. That profiler may be of another release, so the record's format is fixed: see docs/labels.md.
"""

from __future__ import annotations

import struct
import sys
from _blake2 import blake2b  # This is hashlib's, which would load OpenSSL too and triple our time to import.
from array import array
from contextvars import ContextVar, Token
from itertools import count

__all__ = ["label"]

PREFIX = "label."  # of a label's field
MOST_LABELS, LONGEST_NAME, LONGEST_VALUE = 32, 64, 256

_ENTRY = struct.Struct(
    "<QQIHH"
)  # the ids of the name and the value; the sizes of the entry, the value and the name
_HEAD_SIZE = 24  # the mark, the version, and the address of the stamp
_MOST_REMEMBERED = 1024


def _make_shared() -> tuple[ContextVar[bytes], array[int], count[int]]:
    """Makes the variable, the stamp, and the stamp's values.

    After each change of labels the stamp gets a value that it has never had. While it stands still, a profiler can
    reuse what it has read.
    """
    stamp = array("Q", [0])
    empty = struct.pack("<8sQQ", b"ppblabel", 1, stamp.buffer_info()[0])
    return ContextVar("pyperfbpf.labels", default=empty), stamp, count(1)


# Every copy of this module in an interpreter must use the same variable, since a profiler follows only one.
_variable: ContextVar[bytes]
_variable, _stamp, _stamps = vars(sys).setdefault("_pyperfbpf_labels_1", _make_shared())
_get, _set, _reset = _variable.get, _variable.set, _variable.reset

#: Each entry whose block has ended while a later one overrode it, with the entry that was in force before it.
_ended: ContextVar[tuple[tuple[bytes, bytes], ...]] = ContextVar("pyperfbpf.ended", default=())

#: Records that were made lately, by the outer block's record and the change to it.
_remembered: dict[tuple[object, ...], bytes] = {}


def label(**labels: str) -> Block:
    """Names the work that is done in a `with` block, as in `with pb.label(route="/cart"):`.

    A Profiler reads it as the field `label.route`. Values are strings, and an inner block overrides a name until
    it ends. Labels follow `contextvars`: each asyncio task has its own, and starts with those of its maker.
    Setting them needs no Profiler and no privilege, and makes no system call.
    """
    block = Block()  # An __init__ that took the keywords would make the whole block a tenth slower.
    block._labels, block._token = labels, None
    return block


class Block:
    """The context manager that `label` returns, for one `with` statement."""

    __slots__ = ("_labels", "_record", "_token")

    _labels: dict[str, str]
    _record: bytes
    _token: Token[bytes] | None

    def __enter__(self) -> None:
        if self._token is not None:
            raise RuntimeError("a pb.label(...) serves one block. Call it again in each `with` statement.")
        key = (_get(), *self._labels.items())
        try:
            record = _remembered[key]
        except (KeyError, TypeError):  # The second is for a value that cannot be hashed, and so is no string.
            record = None
        if record is None:
            record = _join(_split(_get()) | _entries(self._labels))
            _remember(key, record)
        self._record = record
        self._token = _set(record)
        _stamp[0] = next(_stamps)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._token is None:
            return
        found = _get()
        try:
            _reset(self._token)
        except ValueError:
            # A generator is being closed by another task or thread, whose labels are not ours.
            return
        if found is not self._record:
            _set(_undone(found, _entries(self._labels), _get()))
        _stamp[0] = next(_stamps)

    def __repr__(self) -> str:
        return f"label({', '.join(f'{name}={value!r}' for name, value in self._labels.items())})"


def hold_gate(gate: int, step: int) -> None:
    """Counts a task gate's block in or out of this context. Its entry has no texts, and the count as its value."""
    key = (_get(), gate, step)
    if (record := _remembered.get(key)) is None:
        entries = _split(_get())
        depth = step + (_ENTRY.unpack(entries.pop(gate))[1] if gate in entries else 0)
        if depth > 0:
            entries[gate] = _ENTRY.pack(gate, depth, _ENTRY.size, 0, 0)
        record = _join(entries)
        _remember(key, record)
    _set(record)
    _stamp[0] = next(_stamps)


def is_name(name: str) -> bool:
    """A label's name must be one that a filter can spell."""
    return all(word.replace("_", "a").isalnum() and not word[0].isdecimal() for word in name.split("."))


def name_id(name: str) -> int:
    """Checks a label's name, and returns the number that stands for it in a record."""
    return _id(_encoded_name(name))


def value_id(value: str) -> int:
    """Checks a label's value, and returns the number that stands for it in a record."""
    return _id(_encoded_value("a label", value))


def _id(text: bytes) -> int:
    return int.from_bytes(blake2b(text, digest_size=8).digest(), "little")


def _encoded_name(name: str) -> bytes:
    """Filters ignore the case of names, so labels do too."""
    if not is_name(lower := name.lower()):
        raise ValueError(
            f"{name!r:.80} cannot name a label. Write words of letters, digits and _ that begin with no digit, "
            "joined by dots, such as http.route."
        )
    if len(encoded := lower.encode()) > LONGEST_NAME:
        raise ValueError(
            f"a label's name can have {LONGEST_NAME} bytes, and {name!r:.80} has {len(encoded):,}."
        )
    return encoded


def _encoded_value(what: str, value: object) -> bytes:
    if not isinstance(value, str):
        raise TypeError(
            f"the value of {what} is a string, not {type(value).__name__}. Pass it through str()."
        )
    if len(value) > LONGEST_VALUE or len(encoded := value.encode(errors="surrogateescape")) > LONGEST_VALUE:
        raise ValueError(
            f"the value of {what} can have {LONGEST_VALUE} bytes of UTF-8, and {value[:20]!r}... has more. "
            "Shorten it."
        )
    return encoded


def _entries(labels: dict[str, str]) -> dict[int, bytes]:
    """Checks the labels, and returns the entry of each by the id of its name."""
    entries = {}
    for name, value in labels.items():
        own, text = _encoded_name(name), _encoded_value(f"the label `{name}`", value)
        if (key := _id(own)) in entries:
            raise ValueError(
                f"the label `{name.lower()}` is given twice: letter case does not tell names apart."
            )
        size = (_ENTRY.size + len(text) + len(own) + 7) & -8
        entries[key] = (_ENTRY.pack(key, _id(text), size, len(text), len(own)) + text + own).ljust(
            size, b"\0"
        )
    return entries


def _split(record: bytes) -> dict[int, bytes]:
    entries, at = {}, _HEAD_SIZE
    while at < len(record):
        key, _, size, _, _ = _ENTRY.unpack_from(record, at)
        entries[key] = record[at : at + size]
        at += size
    return entries


def _join(entries: dict[int, bytes]) -> bytes:
    if len(entries) > MOST_LABELS:
        raise ValueError(
            f"{MOST_LABELS} labels and task gates can be in force at once, and this block would make "
            f"{len(entries):,}. Put what varies in a label's value, not in its name."
        )
    return b"".join((_get()[:_HEAD_SIZE], *entries.values()))


def _undone(found: bytes, own: dict[int, bytes], outer: bytes) -> bytes:
    """Takes one block's labels out of a record that other blocks have changed since.

    Blocks end out of order when a generator is suspended in one, and those that are still open keep their labels.
    """
    entries, before, ended = _split(found), _split(outer), dict(_ended.get())
    for key, entry in own.items():
        earlier = before.get(key, b"")
        while earlier in ended:
            earlier = ended.pop(earlier)
        if entries.get(key) == entry:
            entries[key] = earlier
        elif key in entries:  # A later block overrides ours, and must not bring it back.
            ended[entry] = earlier
    _ended.set(tuple(ended.items()))
    return _join({key: entry for key, entry in entries.items() if entry})


def _remember(key: tuple[object, ...], record: bytes) -> None:
    """Values may never come again, as a request's id does not, so the memory of them is bounded."""
    if len(_remembered) >= _MOST_REMEMBERED:
        _remembered.clear()
    _remembered[key] = record
