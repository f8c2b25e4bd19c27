"""What a recording knows of each of its events, apart from the samples."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from typing import Any, NamedTuple

import numpy as np

from pyperfbpf.errors import FormatError, UnknownName, printable, suggest
from pyperfbpf.fields.store import Store
from pyperfbpf.samples.stats import Stats, add_up, share_since

#: The kind of the note in which a perf.data holds them.
NOTE = "events"


class Account(NamedTuple):
    """One event's Stats as it was recorded, its filter, its gate as `repr` shows it, and its own columns."""

    stats: Stats
    where: str | None
    gate: str | None
    columns: tuple[str, ...]


Accounts = Mapping[str, Account]


def merged(parts: Iterable[Accounts]) -> dict[str, Account]:
    """Adds up the Stats of the events that have the same name. The rest is the latest part's."""
    whole: dict[str, Account] = {}
    for part in parts:
        for name, account in part.items():
            earlier = [whole[name].stats] if name in whole else []
            whole[name] = account._replace(stats=add_up([*earlier, account.stats]))
    return whole


def total(accounts: Accounts) -> Stats:
    return add_up([account.stats for account in accounts.values()])


def shares_since(before: Accounts, now: Accounts, store: Store) -> dict[str, Account]:
    """Each event's share of what a run has added between two accounts, given the samples taken meanwhile."""
    several = "event" in store.arrays
    samples = np.bincount(store.flat("event"), minlength=len(now)).tolist() if several else [store.length]
    return {
        name: account._replace(
            stats=share_since(before[name].stats if name in before else add_up([]), account.stats, count)
        )
        for (name, account), count in zip(now.items(), samples, strict=True)
    }


def shared_filter(filters: Iterable[str | None]) -> str | None:
    """The filter, if all events have the same one."""
    distinct = set(filters)
    return distinct.pop() if len(distinct) == 1 else None


def unknown_stats(whole: Stats, samples: int) -> Stats:
    """One event's part of Stats that were not kept for each. Only a count of 0 is known to hold for every part."""
    counts: dict[str, Any] = {name: 0 if count == 0 else None for name, count in asdict(whole).items()}
    kept = samples if whole.lost == 0 else None
    return replace(
        Stats(**counts), delivered=samples, kept=kept, seen=kept if whole.seen == whole.kept else None
    )


def no_such_event(name: object, names: Sequence[str]) -> UnknownName:
    known, wanted = f"The events are {printable(', '.join(dict.fromkeys(names)))}.", str(name)[:200]
    return UnknownName(f"there is no event `{printable(wanted)}` here.{suggest(wanted, names)} {known}")


def one_event(store: Store, name: str, own: Iterable[str]) -> Store:
    """The rows of the events with that name, of which a CPU with two kinds of core can have two.

    An array that all of them lack is left out, unless it is one of the event's `own`.
    """
    numbers = [number for number, event in enumerate(store.events) if event.name == name]
    if not numbers:
        raise no_such_event(name, [event.name for event in store.events])
    if len(numbers) == len(store.events):
        return store
    part = store.take(np.flatnonzero(np.isin(store.flat("event"), numbers)))
    lacking = {column for column, mask in part.absent.items() if part.length and mask.all()} - {*own}
    arrays = {column: array for column, array in part.arrays.items() if column not in {*lacking, "event"}}
    if len(numbers) > 1:
        arrays["event"] = np.searchsorted(numbers, part.flat("event")).astype(np.uint16)
    absent = {column: mask for column, mask in part.absent.items() if column in arrays and mask.any()}
    texts = {column: texts for column, texts in part.texts.items() if column in arrays}
    return replace(
        part, arrays=arrays, events=tuple(store.events[n] for n in numbers), absent=absent, texts=texts
    )


def to_note(accounts: Accounts) -> dict[str, Any]:
    return {name: {**account._asdict(), "stats": asdict(account.stats)} for name, account in accounts.items()}


def from_notes(notes: list[Any]) -> dict[str, Account]:
    """The last note holds."""
    try:
        return {name: _checked(**values) for note in notes[-1:] for name, values in note.items()}
    except (AttributeError, KeyError, TypeError):
        raise FormatError("the note with the Stats of each event is corrupt") from None


def _checked(stats: Any, where: object, gate: object, columns: Any, **_later: object) -> Account:
    counts = {field.name: stats[field.name] for field in fields(Stats)}
    if not (
        all(isinstance(count, int | None) for count in counts.values())
        and counts["delivered"] is not None
        and isinstance(where, str | None)
        and isinstance(gate, str | None)
    ):
        raise TypeError
    return Account(Stats(**counts), where, gate, tuple(map(str.__str__, columns)))
