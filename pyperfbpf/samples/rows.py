"""One sample at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pyperfbpf.errors import UnknownName, printable, suggest
from pyperfbpf.fields.store import Array

_CHUNK = 4096  # rows that are turned into Python objects at a time


class Row:
    """One sample. Its columns are read as `row.addr`, `row.ibs.dc_miss` or `row["addr >> 12"]`.

    A value that the sample lacks is None.
    """

    __slots__ = ("_places", "_values")
    # Without this, Python would try to iterate over a row by asking for row[0].
    __iter__ = None

    def __init__(self, places: Mapping[str, int], values: Sequence[Any]) -> None:
        self._places = places
        self._values = values

    def __getitem__(self, name: str) -> Any:
        if name not in self._places:
            raise UnknownName(self._unknown(str(name)))
        return self._values[self._places[name]]

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._places:
            return self._values[self._places[name]]
        prefix = name + "."
        inner = {key.removeprefix(prefix): at for key, at in self._places.items() if key.startswith(prefix)}
        if not inner:
            raise AttributeError(self._unknown(name))
        return Row(inner, self._values)

    def __dir__(self) -> list[str]:
        return list({name.partition(".")[0] for name in self._places})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Row) and self._items() == other._items()

    def __hash__(self) -> int:
        return hash(self._items())

    def __repr__(self) -> str:
        return f"Row({', '.join(f'{printable(name)}={value!r}' for name, value in self._items())})"

    def _items(self) -> tuple[tuple[str, Any], ...]:
        return tuple((name, self._values[at]) for name, at in self._places.items())

    def _unknown(self, name: str) -> str:
        return f"this row has no `{printable(name)}`.{suggest(name, self._places)}"


def rows(columns: Mapping[str, Array], length: int) -> Iterator[Row]:
    places = {name: at for at, name in enumerate(columns)}
    for start in range(0, length, _CHUNK):
        for values in zip(
            *(column[start : start + _CHUNK].tolist() for column in columns.values()), strict=True
        ):
            yield Row(places, values)
