"""The difference between two recordings."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, overload

from pyperfbpf.analysis import preview
from pyperfbpf.errors import UnknownName, UsageError, printable
from pyperfbpf.formats.export import Place, choose_format, deliver
from pyperfbpf.formats.keys import value_text
from pyperfbpf.formats.profile import stack_text
from pyperfbpf.formats.weights import weighed
from pyperfbpf.samples.table import Table
from pyperfbpf.samples.totals import events_in, top

_SHOWN = 10


class Change(NamedTuple):
    """One key's share of the old and of the new recording, each from 0 to 1. `change` is `new - old`."""

    key: Any
    old: float
    new: float
    change: float


class Diff(Sequence[Change]):
    """What `new.diff(old)` returns: a list of Changes, with the largest first, whether it is up or down.

    `diff["change"]` gives one column as a list.
    """

    def __init__(
        self, old: Table, new: Table, by: str | Iterable[str], weight: str | None, total: bool
    ) -> None:
        by = by if isinstance(by, str) or not isinstance(by, Iterable) else list(by)
        self._sides, self._by, self._weight = (old, new), by, weight
        before, after = (_shares(side, by, weight, total) for side in self._sides)
        pairs = ((key, before.get(key, 0.0), after.get(key, 0.0)) for key in after | before)
        changes = (Change(key, was, now, now - was) for key, was, now in pairs)
        self._changes = sorted(changes, key=lambda row: (-round(abs(row.change), 12), -row.change))

    def __len__(self) -> int:
        return len(self._changes)

    @overload
    def __getitem__(self, which: int) -> Change: ...
    @overload
    def __getitem__(self, which: slice) -> list[Change]: ...
    @overload
    def __getitem__(self, which: str) -> list[Any]: ...

    def __getitem__(self, which: int | slice | str) -> Any:
        if not isinstance(which, str):
            return self._changes[which]
        if which not in Change._fields:
            raise UnknownName(
                f"a diff has no column `{printable(which)}`. It has {', '.join(Change._fields)}."
            )
        return [getattr(row, which) for row in self._changes]

    def save(self, path: Place, format: str | None = None) -> None:
        """Writes a differential flame graph, as one page, to a name that ends in .html or to a binary file."""
        check_page(path, format)
        deliver(path, self.to_bytes())

    def to_bytes(self, format: str = "html") -> bytes:
        """Returns the page that `save` writes."""
        from pyperfbpf.formats.html import write_diff

        check_page(None, format)
        write_diff(page := io.BytesIO(), *(weighed(side, self._weight) for side in self._sides))
        return page.getvalue()

    def _repr_html_(self) -> str:
        return preview.framed(self.to_bytes())

    def __repr__(self) -> str:
        names = [self._by] if isinstance(self._by, str) else self._by
        rows = [
            (key_text(names, key), f"{old:.2%}", f"{new:.2%}", f"{change:+.2%}")
            for key, old, new, change in self._changes[:_SHOWN]
        ]
        heading = f"<Diff of {len(self):,} by {printable(', '.join(names))}>"
        return "\n".join([heading, *preview.aligned([Change._fields, *rows], len(self))])


def check_page(path: Place | None, format: str | None) -> None:
    is_unnamed = (
        format is None and hasattr(path, "write") and not isinstance(getattr(path, "name", None), str)
    )
    if not is_unnamed and choose_format(path, format) != "html":
        raise UsageError("a diff is saved as a flame graph, so end the name in .html.")


def key_text(names: Sequence[str], key: Any) -> str:
    values = key if len(names) > 1 else [key]
    return " ".join(map(value_text, names, values))


def _shares(table: Table, by: str | list[str], weight: str | None, total: bool) -> dict[Any, float]:
    if len(events := events_in(table)) > 1:
        raise UsageError(
            f"shares mean nothing across {len(events)} different events. "
            f"""Choose one first, as in of("{printable(events[0])}")."""
        )
    if weight is not None and weight != "period":
        weighed(table, weight, quietly=True)  # which refuses weights that cannot be shares of a whole
    whole = sum(amount for _, amount in top(table, "event", None, weight, False))
    ranked, names = top(table, by, None, weight, total), [by] if isinstance(by, str) else by
    are_stacks = [name.strip().lower() == "stack" for name in names]
    amounts: Counter[Any] = Counter()
    for key, amount in ranked:
        values = zip([key] if isinstance(by, str) else key, are_stacks, strict=True)
        named = tuple(stack_text(value) if is_stack else value for value, is_stack in values)
        amounts[named[0] if isinstance(by, str) else named] += amount
    return {key: amount / whole if whole else 0.0 for key, amount in amounts.items()}
