"""Things that are found by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from pyperfbpf.errors import UnknownName, printable, suggest

T = TypeVar("T")


def listed(names: Iterable[str]) -> list[str]:
    """Leaves out the names that pyperfbpf.h adds to every object, which users did not write."""
    return [name for name in names if not name.startswith("ppb_")]


def unknown(noun: str, name: object, owner: str, names: Iterable[str]) -> UnknownName:
    """Makes the error for a name that does not exist, with the names that do."""
    known = listed(names)
    choices = f"It has: {printable(', '.join(sorted(known)))}." if known else "It has none."
    return UnknownName(
        f"{owner} has no {noun} `{printable(str(name))}`.{suggest(str(name), known)} {choices}"
    )


class Names(Mapping[str, T]):
    """A read-only mapping whose KeyError lists what exists. `check` raises once the owner is closed."""

    def __init__(self, noun: str, owner: str, members: Mapping[str, T], check: Callable[[], None]) -> None:
        self._noun = noun
        self._owner = owner
        self._members = members
        self._check = check

    def __getitem__(self, name: str) -> T:
        self._check()
        if name not in self._members:
            raise unknown(self._noun, name, self._owner, self._members)
        return self._members[name]

    def __iter__(self) -> Iterator[str]:
        self._check()
        return iter(listed(self._members))

    def __len__(self) -> int:
        self._check()
        return len(listed(self._members))

    def __repr__(self) -> str:
        return f"<{self._noun}s of {self._owner}: {', '.join(listed(self._members))}>"
