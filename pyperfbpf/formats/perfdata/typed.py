"""Columns of strings, signed numbers, floats and booleans, as the u64 words that end a sample."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pyperfbpf.errors import FormatError
from pyperfbpf.fields.store import Array, Store
from pyperfbpf.fields.table import find_field
from pyperfbpf.formats.perfdata.notes import Notes, encode_note

TYPES = ("text", "int64", "float64", "bool")

_MOST_REMEMBERED = 1 << 16  # strings of one column


def types_of(store: Store, names: list[str]) -> dict[str, str]:
    """Returns the type of each of these arrays that needs one. A field has its type from the table of fields."""
    types = {
        name: "text" if name in store.texts else array.dtype.name
        for name, array in store.arrays.items()
        if name in names and isinstance(array, np.ndarray)
        if name in store.texts or not find_field(name, store.machine.arch)
    }
    return {name: kind for name, kind in types.items() if kind in TYPES}


class WordEncoder:
    """Encodes one store after another. Strings are numbered through the whole file.

    Each is written once, until there are too many to remember, as a long run has of requests' ids.
    """

    def __init__(self, types: Mapping[str, str]) -> None:
        self._types = types
        self._numbers: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._written: Counter[str] = Counter()

    def encode(self, store: Store) -> tuple[bytes, Store]:
        """Returns the notes that must come before the samples, and the store with words in its typed arrays."""
        arrays, notes = dict(store.arrays), b""
        for name in (name for name in self._types if name in arrays):
            if self._types[name] == "text":
                arrays[name], new = self._renumber(store, name)
                notes += encode_note("texts", [name, new]) if new else b""
            elif self._types[name] != "bool":
                arrays[name] = store.flat(name).view(np.uint64)
        return notes, replace(store, arrays=arrays)

    def _renumber(self, store: Store, name: str) -> tuple[Array, list[str]]:
        numbers, words = self._numbers[name], np.zeros(store.length, np.uint64)
        if len(numbers) > _MOST_REMEMBERED:
            numbers.clear()
        present = ~store.absent[name] if name in store.absent else slice(None)
        used, which = np.unique(store.flat(name)[present], return_inverse=True)
        texts = [store.texts[name][index] for index in used.tolist()]
        new = [text for text in dict.fromkeys(texts) if text not in numbers]
        numbers.update({text: index for index, text in enumerate(new, self._written[name])})
        self._written[name] += len(new)
        words[present] = np.array([numbers[text] for text in texts], np.uint64)[which]
        return words, new


def restore_types(store: Store, types: Mapping[str, str], notes: Notes) -> Store:
    """Turns the words that were read from a file back into the arrays that were saved."""
    arrays = dict(store.arrays)
    texts: dict[str, list[str]] = {name: [] for name in types if types[name] == "text"}
    try:
        for name, new in notes["texts"]:
            texts[name] += map(str.__str__, new)  # which refuses anything but a string
    except (KeyError, TypeError, ValueError):
        raise FormatError("a note with the strings of a column is corrupt") from None
    for name, kind in types.items():
        words = store.flat(name)
        if kind == "text":
            if ((words >= len(texts[name])) & ~store.absent.get(name, np.False_)).any():
                raise FormatError("a sample has a string that the file does not hold")
            numbers: dict[str, int] = {}
            table = np.array(
                [numbers.setdefault(text, len(numbers)) for text in texts[name]] or [0], np.uint32
            )
            arrays[name], texts[name] = table.take(words.view(np.int64), mode="clip"), list(numbers)
        else:
            arrays[name] = words != 0 if kind == "bool" else words.view(kind)
    return replace(store, arrays=arrays, texts={name: tuple(found) for name, found in texts.items()})
