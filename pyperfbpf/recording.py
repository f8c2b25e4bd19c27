"""A finished run: its samples in time order, and the account of all the others."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

from pyperfbpf.analysis.samples import Samples
from pyperfbpf.errors import UsageError
from pyperfbpf.fields.store import Store
from pyperfbpf.fields.table import find_field
from pyperfbpf.formats.export import About, file_name
from pyperfbpf.privileges import explains_shortage
from pyperfbpf.samples.accounts import Accounts, one_event, unknown_stats
from pyperfbpf.samples.stats import Stats, narrowed
from pyperfbpf.symbols.history.history import History


class Origin(NamedTuple):
    """A Recording that others were selected from, as far as `concat` needs it to put them together again."""

    stats: Stats
    where: str | None
    accounts: Accounts


#: Each is under a token for its Recording, and the name of an event if it is only that event's part.
Origins = Mapping[tuple[bytes, str | None], Origin]


class Recording(Samples):
    """The samples of a finished run, in time order, with `stats` that account for those that were not kept.

    `pb.record`, `Profiler.recording` and `pb.load` return one. It is read like any `Samples`, and it can also
    be saved.
    """

    def __init__(
        self,
        store: Store,
        columns: Sequence[str],
        history: History,
        *,
        stats: Stats,
        returncode: int | None = None,
        counts: Samples | None = None,
        where: str | None = None,
        carried: Mapping[int, bytes] | None = None,
        accounts: Accounts | None = None,
    ) -> None:
        super().__init__(store, columns, history)
        #: How many samples were kept, and why the others were not.
        self.stats = stats
        #: A Command's exit status, negative for a signal; otherwise None.
        self.returncode = returncode
        #: With `count_by`: a column for each key, and `count` and `period`. Otherwise None.
        self.counts = counts
        self._where = where
        self._carried = carried
        self._accounts = accounts or {}
        self._origins: Origins = {(os.urandom(16), None): Origin(stats, where, self._accounts)}

    @property
    def events(self) -> tuple[str, ...]:
        """The names of its events."""
        return tuple(dict.fromkeys(event.name for event in self._store.events))

    def of(self, name: str) -> Recording:
        """One event's samples, as a Recording with that event's own Stats and columns."""
        account = self._accounts.get(name) if isinstance(name, str) else None
        foreign = {column for other in self._accounts.values() for column in other.columns}
        own = {*account.columns, *({*self.columns} - foreign)} if account else set()
        store = one_event(self._store, name, own)
        if store is self._store:
            return self
        stats = account.stats if account else unknown_stats(self.stats, store.length)
        if len(self) == self.stats.delivered:  # Otherwise the samples went to a file.
            stats = narrowed(stats, store.length)
        counts = self.counts
        if counts is not None:
            keys = [column for column in counts.columns if column != "event"]
            counts = Samples(one_event(counts._store, name, keys), keys, self._history)
        gone = {"event", *(self._store.arrays.keys() - store.arrays.keys())}
        columns = [c for c in self.columns if not gone & {*(f.stored if (f := find_field(c)) else (c,))}]
        if store.length:  # A column of the user's own belongs to every event that has values in it.
            own |= {column for column in columns if not find_field(column) and column in store.arrays}
        part = Recording(
            store,
            [column for column in columns if column not in foreign - own],
            self._history,
            stats=stats,
            returncode=self.returncode,
            counts=counts,
            where=account.where if account else self._where,
            carried=self._carried,
            accounts={name: account} if account else None,
        )
        if all(origin.accounts for origin in self._origins.values()):
            part._origins = {
                (token, name): Origin(first.stats, first.where, {name: first})
                for (token, _), origin in self._origins.items()
                if (first := origin.accounts.get(name))
            }
        return part

    def where(self, expr: str, params: Mapping[str, object] | None = None) -> Recording:
        """The samples for which a filter is true, as a Recording whose Stats count the others as filtered."""
        self._require_samples()
        chosen = super().where(expr, params)
        chosen._where = _both(self._where, expr)
        chosen._accounts = {n: a._replace(where=_both(a.where, expr)) for n, a in self._accounts.items()}
        return chosen

    def _with(self, store: Store, columns: Iterable[str]) -> Recording:
        self._require_samples()
        other = super()._with(store, columns)
        other.stats = narrowed(self.stats, self.stats.delivered - len(self) + store.length)
        return other

    def _require_samples(self) -> None:
        if self.counts is not None:
            raise UsageError(
                "`count_by` gives counts, not samples. To filter or extend them, use counts.where() and the like."
            )

    def _contents(self) -> Samples:
        return self if self.counts is None else self.counts

    def _about(self) -> About:
        return About(self.stats, self._where, self.returncode, self._carried, self._accounts)

    def _summary(self) -> list[str]:
        counts = (f"{name} {count:,}" for name, count in asdict(self.stats).items() if count)
        line = "; ".join(filter(None, [*super()._summary(), ", ".join(counts)]))
        return [line] if self.counts is None else [line, "These rows and columns are in its `counts`."]


def _both(first: str | None, second: str) -> str:
    """Joins two filters. If the first has a comment, a line break must end that."""
    line_end = "\n" if first and "#" in first else ""
    return f"{first}{line_end}, {second}" if first else second


@explains_shortage
def load(path: str | os.PathLike[str]) -> Recording:
    """Opens a perf.data, ours or perf's; "-" is standard input. The `event` column names each sample's event.

    A file that is cut off gives its whole samples and a warning; a wrong or corrupt one, a FormatError.
    """
    from pyperfbpf.formats.perfdata.reader import read

    file_name(path)
    file = read(path)
    return Recording(
        file.store,
        file.columns,
        file.history,
        stats=file.stats,
        returncode=file.returncode,
        where=file.where,
        carried=file.carried,
        accounts=file.accounts,
    )
