"""What a filter may name when it runs on recorded samples."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from pyperfbpf.errors import Error, TargetError, UnknownName, printable, suggest
from pyperfbpf.fields.read import is_recorded
from pyperfbpf.fields.store import Ragged, Store
from pyperfbpf.fields.table import HOOKS_GIVE, OF_HOOKS, fields_of, find_field
from pyperfbpf.filters import tree
from pyperfbpf.filters.labels import label_field
from pyperfbpf.filters.scope import Scope
from pyperfbpf.filters.source import shortened
from pyperfbpf.perf.attr import Attr, Type
from pyperfbpf.perf.cgroups import cgroup_folder
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.joined import runs_of
from pyperfbpf.symbols.search.regions import check_mappings, check_symbols

T = TypeVar("T")

_NO_CGROUP = 2**64 - 2
_FOUND_FROM = {"comm": {"pid", "tid"}, "stack": {"user_regs", "user_stack"}}
_PERF_OPTIONS = {
    "addr": "-d",
    "data_src": "-d",
    "time": "-T",
    "period": "-P",
    "cpu": "--sample-cpu",
    "cgroup": "--all-cgroups",
    "phys_addr": "--phys-data",
    "data_pgsz": "--data-page-size",
    "code_pgsz": "--code-page-size",
    "txn": "--transaction",
    "raw": "-R",
    "branches": "-b",
    "callchain": "-g",
    **dict.fromkeys(("weight", "weight2", "weight3"), "-W"),
}


def scope_of(store: Store, history: History, names: Iterable[str], *, buffers: bool = False) -> Scope:
    """Describes these samples, whose columns have these `names`, to the filter checker.

    Pass `buffers=True` if a parameter may be a buffer. Its addresses mean something only if this process was
    sampled, and finding that out takes a pass over the samples.
    """
    return Scope(
        arch=store.machine.arch,
        refusal=partial(refusal, store),
        cgroup_id=partial(_in_any_run, _cgroup_id, store, history),
        own_memory=buffers and _has_this_process(store),
        region=partial(_in_any_run, _check_region, store, history),
        value_bits=_value_bits(store),
        events=[event.name for event in store.events],
        columns=[name for name in names if _is_plain_column(store, name)],
        texts=store.texts,
        signed=signed_columns(store),
        blank={name.lower(): name for name in store.arrays if store.is_blank(name)},
        reals=[name for name, a in store.arrays.items() if not isinstance(a, Ragged) and a.dtype.kind == "f"],
        namesakes=partial(_namesakes, history),
    )


def signed_columns(store: Store) -> set[str]:
    return {
        name.lower() for name, a in store.arrays.items() if isinstance(a, np.ndarray) and a.dtype.kind == "i"
    }


def scope_in_run(scope: Scope, store: Store, run: History) -> Scope:
    """Returns the scope for one run of a joined recording, which need not know all the names that the whole does."""

    def cgroup_id(path: str) -> int:
        with suppress(UnknownName):
            return _cgroup_id(store, run, path)
        return _NO_CGROUP

    return replace(scope, cgroup_id=cgroup_id, namesakes=partial(_namesakes, run), region=lambda region: None)


def _in_any_run(
    look_up: Callable[[Store, History, Any], T], store: Store, history: History, name: object
) -> T:
    """A name is known to a joined recording if any of its runs knows it."""
    *others, last = runs_of(history)
    for run in others:
        with suppress(Error):
            return look_up(replace(store, machine=run.machine), run, name)
    return look_up(replace(store, machine=last.machine) if others else store, last, name)


def _is_plain_column(store: Store, name: str) -> bool:
    """Says whether a column is stored as numbers, but is no field."""
    is_stored = name in store.arrays and name not in store.texts and name != "event"
    return is_stored and not find_field(name, store.machine.arch)


def mark_incidental(counts: Store, keys: Iterable[str]) -> Store:
    """Hides the thread and time of counts, unless they are keys.

    Counts by stack keep those of one sample, in order to name the stack. They say nothing of the other
    samples.
    """
    fields = {field.name for key in keys if (field := find_field(key, counts.machine.arch))}
    return replace(counts, incidental=frozenset({"tid", "time"} - fields))


def refusal(store: Store, name: str) -> str | None:
    """Says why these samples cannot give a field, with the cure on a second line. Returns None if they can."""
    if name == "mem":
        return (
            "`mem.*` reads a running process's memory, which a recording does not hold\n"
            'Filter with it while recording, or record it as a column: fields=["mem.u64(addr)"].'
        )
    if label_field(name):
        return _unrecorded_label(store, name)
    field = fields_of(store.machine.arch)[name]
    sound = store.arrays.keys() - store.incidental
    if is_recorded(store, field) or (name in _FOUND_FROM and _FOUND_FROM[name] <= sound):
        return None
    if store.counted:
        return f"`{name}` is not a key of these counts\nAdd it to count_by."
    if field.ibs and not any(event.ibs in field.ibs for event in store.events):
        events = ", ".join(printable(event.name) for event in store.events)
        pmus = " or ".join(f"ibs_{pmu}//" for pmu in field.ibs)
        return f"`{name}` is not measured by {events}\nRecord {pmus} on an AMD CPU."
    if field in OF_HOOKS:
        return f"`{name}` was not recorded\n{HOOKS_GIVE}"
    ours = "stacks=True" if name == "stack" else f'fields=["{name}"]'
    theirs = "-I" if field.reader == "reg" else _PERF_OPTIONS.get(field.stored[0])
    return (
        f"`{name}` was not recorded\nRecord with {ours}{f', or with perf record {theirs}' if theirs else ''}."
    )


def _unrecorded_label(store: Store, name: str) -> str | None:
    if name in map(str.lower, store.texts):
        return None
    near, name = suggest(shortened(name), store.texts).strip(), shortened(name)
    if store.counted:
        return f"`{name}` is not a key of these counts\n{near or 'Add it to count_by.'}"
    return f"`{name}` was not recorded\n" + (near or f'Record with fields=["{name}"].')


def _has_this_process(store: Store) -> bool:
    if not store.machine.may_be_here or "pid" not in store.arrays:
        return False
    return not store.length or bool((store.flat("pid") == os.getpid()).any())


def _value_bits(store: Store) -> int:
    """Returns the width of the `value` field, which is that of the watchpoint that recorded it."""
    attr = Attr.unpack(store.events[0].attr if store.events else b"")
    return attr.config2 * 8 if attr.type == Type.BREAKPOINT and 0 < attr.config2 < 8 else 64


def _check_region(store: Store, history: History, region: tree.Named) -> None:
    if isinstance(region, tree.PythonCodes):
        if "python_stack" not in store.arrays:
            raise UnknownName('Python\'s frames were not recorded\nRecord with stacks="python" or "mixed".')
        return
    if "pid" not in store.arrays:
        raise UnknownName("names cannot be looked up in samples that have no `pid`")
    if isinstance(region, tree.Symbols):
        check_symbols(history, region.glob, region.file)
    else:
        check_mappings(history, region.glob)


def _cgroup_id(store: Store, history: History, path: str) -> int:
    name = os.path.normpath("/" + path.removeprefix("/sys/fs/cgroup").lstrip("/"))
    ids = [number for number, known in history.cgroups.items() if known == name]
    if not ids and store.machine.may_be_here:
        with suppress(TargetError):
            # A file may be from before a reboot, so today's id counts only if its samples have it.
            here = os.stat(cgroup_folder(path)).st_ino
            ids = [here] if history.live or (store.flat("cgroup") == here).any() else []
    if not ids:
        cure = suggest(name[:256], history.cgroups.values()) or "Compare `cgroup` with an id instead."
        raise UnknownName(f"the recording names no cgroup `{printable(name[:256])}`\n{cure}")
    return ids[-1]


def _namesakes(history: History, cgroup: int) -> list[int]:
    """Returns the ids of all cgroups that had this one's path. A service gets a new one whenever it restarts."""
    path = history.cgroups.get(cgroup)
    return [other for other, known in history.cgroups.items() if known == path] or [cgroup]
