"""Runs a filter or an expression on recorded samples, a run at a time if they were joined from several."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pyperfbpf.fields.store import Array, Store
from pyperfbpf.filters.check import check_filter, check_value
from pyperfbpf.filters.evaluate import compute, matches
from pyperfbpf.filters.lexer import bare_names
from pyperfbpf.samples.columns import Column, as_written, gather
from pyperfbpf.samples.offline import scope_in_run, scope_of
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.joined import by_run


def matching(
    text: str, params: Mapping[str, object] | None, store: Store, history: History, columns: Sequence[str]
) -> Array:
    found = []
    for rows, *run in _checked(check_filter, text, params, store, history, columns):
        if isinstance(rows, slice):
            return matches(*run)
        found.append(rows[matches(*run)])
    return np.sort(np.concatenate(found))


def computed(text: str, store: Store, history: History, columns: Sequence[str]) -> Column:
    runs = _checked(check_value, text, None, store, history, columns)
    values, missing, _ = gather(store.length, [(rows, Column(*compute(*run))) for rows, *run in runs])
    return Column(as_written(values, text, store), missing)


def _checked(
    check: Callable[..., Any],
    text: str,
    params: Mapping[str, object] | None,
    store: Store,
    history: History,
    columns: Sequence[str],
) -> Iterator[tuple[Any, ...]]:
    """Yields each run's rows, and the tree, store and history to evaluate."""
    scope = scope_of(store, history, columns, buffers=bool(params))
    tree = check(text, params, scope).tree
    # A cgroup's path is turned into ids as the text is checked, and those differ from run to run.
    names_cgroup = "cgroup" in bare_names(text)
    for rows, part, run in by_run(store, history):
        if names_cgroup and run is not history:
            tree = check(text, params, scope_in_run(scope, part, run)).tree
        yield rows, tree, part, run
