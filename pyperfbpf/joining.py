"""One Recording from several."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from pyperfbpf.analysis.samples import Samples
from pyperfbpf.errors import UsageError
from pyperfbpf.fields.store import Array, EventInfo, Store, concatenate
from pyperfbpf.filters.source import quoted
from pyperfbpf.formats.export import About
from pyperfbpf.formats.perfdata.features import Feature
from pyperfbpf.formats.perfdata.tracing import joined_sections
from pyperfbpf.perf.attr import Attr
from pyperfbpf.recording import Origins, Recording
from pyperfbpf.samples.accounts import Account, Accounts, merged, one_event, unknown_stats
from pyperfbpf.samples.stats import add_up, narrowed
from pyperfbpf.samples.table import Table
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.joined import RUN, JoinedHistory, runs_of

T = TypeVar("T")


def concat(parts: Iterable[Samples]) -> Recording:
    """Joins Recordings or batches into one Recording, in time order.

    They may be of different runs, machines and builds: each sample keeps the names of its own. A column that a
    part lacks is missing in its rows. The Stats add up, and selections from one Recording share its Stats, so
    that joining the pieces of a split gives back the whole.
    """
    if isinstance(parts, Samples | str) or not isinstance(parts, Iterable):
        raise UsageError(f"concat takes a list of Recordings, not {type(parts).__name__}.")
    if not (parts := list(parts)):
        raise UsageError("concat needs at least one Recording.")
    for part in parts:
        if not isinstance(part, Samples):
            raise UsageError(f"concat joins Recordings, such as pb.load(path); not {part!r:.60}.")
    tables = [part._contents() for part in parts]
    if len({table._store.counted for table in tables}) > 1:
        raise UsageError("counts from `count_by` cannot be joined with samples.")
    runs = {id(run): run for table in tables for run in runs_of(table._history)}
    history = JoinedHistory(list(runs.values())) if len(runs) > 1 else next(iter(runs.values()))
    store, columns = _joined(tables, history)
    counts = None
    if store.counted:
        counts = Samples(store.take(np.argsort(~store.flat("count"), kind="stable")), columns, history)
        store, columns = Store(0, {"event": np.empty(0, np.uint16)}, store.events, store.machine), []
    abouts = list(map(_family_about, _families(parts)))
    whole = Recording(
        store.in_time_order(),
        columns,
        history,
        stats=add_up([about.stats for about in abouts]),
        returncode=_shared(about.returncode for about in abouts),
        counts=counts,
        where=_shared(about.where for about in abouts),
        carried=_carried([part._about().carried for part in parts]),
        accounts=_merged([about.accounts or {} for about in abouts]),
    )
    if all(_origins([part]) for part in parts):
        whole._origins = _origins(parts)
    return whole


def _carried(each: Sequence[Mapping[int, bytes] | None]) -> dict[int, bytes] | None:
    """The feature sections of the files that the parts were loaded from. Of each, the first file's holds."""
    if not (loaded := [own for own in each if own is not None]):
        return None
    whole = {feature: data for own in reversed(loaded) for feature, data in own.items()}
    if formats := [own[Feature.TRACING_DATA] for own in loaded if Feature.TRACING_DATA in own]:
        whole[Feature.TRACING_DATA] = joined_sections(formats)
    return whole


def _families(parts: Sequence[Samples]) -> list[list[Samples]]:
    """Groups the parts that have samples from the same Recording, be it through other parts."""
    families: list[list[Samples]] = []
    homes: dict[bytes, list[Samples]] = {}
    for part in parts:
        tokens = [token for token, _ in _origins([part])]
        family, *others = {id(homes[t]): homes[t] for t in tokens if t in homes}.values() or [[]]
        if not family:
            families.append(family)
        for other in others:
            family += other
            tokens += (token for token, _ in _origins(other))
            other.clear()
        family.append(part)
        homes |= dict.fromkeys(tokens, family)
    return [family for family in families if family]


def _origins(parts: Iterable[Samples]) -> Origins:
    """Where these were selected from, each Recording once. Counts are never split, so they have no origin."""
    found = {
        key: origin
        for part in parts
        if isinstance(part, Recording) and part.counts is None
        for key, origin in part._origins.items()
    }
    return {
        (token, event): origin
        for (token, event), origin in found.items()
        if event is None or (token, None) not in found
    }


def _family_about(family: Sequence[Samples]) -> About:
    """The samples that were seen for one Recording count only once, however many pieces of it there are."""
    own = [_about(part) for part in family]
    if len(own) == 1:
        return own[0]
    origins = _origins(family).values()
    rows = sum(about.stats.delivered for about in own)
    stats = narrowed(add_up([origin.stats for origin in origins]), rows)
    where = _shared(about.where for about in own) or _shared(origin.where for origin in origins)
    # In these, each piece has counted its own rows.
    accounts = _merged([about.accounts or {} for about in own])
    if len(accounts) == 1:
        accounts = {name: account._replace(stats=stats, where=where) for name, account in accounts.items()}
    elif all(origin.accounts for origin in origins):
        whole = _merged([origin.accounts for origin in origins])
        accounts = {name: whole.get(name, account) for name, account in accounts.items()}
    return own[0]._replace(stats=stats, where=where, accounts=accounts)


def _about(part: Samples) -> About:
    about = part._about()
    return about._replace(accounts=_accounts(part, about))


def _accounts(part: Samples, about: About) -> Accounts:
    """Returns an account of each event, also for a part that has only the Stats of them all."""
    table = part._contents()
    names = {event.name for event in table._store.events}
    if about.accounts and len(names) > 1:
        return about.accounts
    gates = {name: account.gate for name, account in (about.accounts or {}).items()}
    stats = {name: unknown_stats(about.stats, one_event(table._store, name, ()).length) for name in names}
    return {
        name: Account(
            stats[name] if len(names) > 1 else about.stats, about.where, gates.get(name), table.columns
        )
        for name in names
    }


def _merged(parts: Sequence[Accounts]) -> Accounts:
    whole = merged(parts)
    for name, account in whole.items():
        own = [part[name] for part in parts if name in part]
        columns = tuple(dict.fromkeys(column for one in own for column in one.columns))
        whole[name] = account._replace(
            where=_shared(one.where for one in own), gate=_shared(one.gate for one in own), columns=columns
        )
    return whole


def _shared(values: Iterable[T]) -> T | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _joined(tables: Sequence[Table], history: History) -> tuple[Store, list[str]]:
    typed = _check_columns(tables)
    events: dict[Hashable, EventInfo] = {}
    for event in (event for table in tables for event in table._store.events):
        events.setdefault(_identity(event), event)
    event_numbers = {identity: number for number, identity in enumerate(events)}
    run_numbers = {id(run): number for number, run in enumerate(runs_of(history))}
    stores = []
    for table in tables:
        store = table._store
        # A column without any value takes its type from the other parts.
        arrays = {name: a for name, a in store.arrays.items() if not (name in typed and store.is_blank(name))}
        signed = {name: _signed(store, name) for name in arrays if typed.get(name) == {"int64", "uint64"}}
        store = replace(store, arrays=arrays | signed)
        store = _renumbered(
            store, "event", [event_numbers[_identity(e)] for e in store.events], len(events), "u2"
        )
        numbers = [run_numbers[id(run)] for run in runs_of(table._history)]
        stores.append(_renumbered(store, RUN, numbers, len(run_numbers), "i8"))
    columns = [name for table in tables for name in table.columns]
    columns += ["event"] * (len({event.name for event in events.values()}) > 1)
    return replace(concatenate(stores), events=tuple(events.values()), machine=history.machine), columns


def _identity(event: EventInfo) -> Hashable:
    """Two runs' events become one unless they differ in something that decides how their samples are read."""
    attr = Attr.unpack(event.attr)
    how = attr.type, attr.config, attr.config2, attr.sample_regs_user, attr.sample_max_stack
    return event.name, event.exact_addr, event.ibs, how


def _renumbered(store: Store, name: str, numbers: list[int], among: int, dtype: str) -> Store:
    """Turns indices into a part's own events or runs into indices into the whole's. With one, none are needed."""
    arrays = {other: array for other, array in store.arrays.items() if other != name}
    if among > 1:
        table = np.array(numbers, dtype)
        arrays[name] = (
            table[store.flat(name)] if name in store.arrays else np.broadcast_to(table[0], store.length)
        )
    return replace(store, arrays=arrays)


def _signed(store: Store, name: str) -> Array:
    """A column that is signed in another part. numpy would make floats of the two."""
    values = store.flat(name)
    if len(values) and int(values.max()) >> 63 > 0:
        raise UsageError(f"{quoted(name)} is signed in one part, and too large for that in another.")
    return values.astype(np.int64, copy=False)


def _check_columns(tables: Sequence[Table]) -> dict[str, set[str]]:
    """Refuses columns that cannot be joined, and returns the types of those that have any value."""
    kinds: dict[str, set[str]] = {}
    for store in (table._store for table in tables):
        for name, array in store.arrays.items():
            if isinstance(array, np.ndarray) and not store.is_blank(name):
                kind = "strings" if name in store.texts else array.dtype.name
                kinds.setdefault(name, set()).add("uint64" if kind.startswith("uint") else kind)
    for name, found in kinds.items():
        if len(found) > 1 and not found <= {"int64", "uint64", "float64"}:
            raise UsageError(
                f"{quoted(name)} holds {' in one part and '.join(sorted(found))} in another. Use one type."
            )
    if tables[0]._store.counted and len({frozenset(table.columns) - {"event"} for table in tables}) > 1:
        raise UsageError("these counts have different keys, so they cannot be joined.")
    return kinds
