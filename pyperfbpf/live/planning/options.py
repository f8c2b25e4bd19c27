"""A Profiler's arguments, checked and put in one form."""

from __future__ import annotations

import functools
import inspect
import mmap
import operator
import os
import signal as signals
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, ParamSpec, SupportsIndex, TypeVar

import numpy as np

from pyperfbpf.bpf.programs import Program
from pyperfbpf.errors import UsageError, printable, suggest
from pyperfbpf.filters.lists import split_list
from pyperfbpf.live.gates.gate import Gate

Stacks = Literal["auto", "fp", "dwarf", "python", "mixed"] | None
P = ParamSpec("P")
T = TypeVar("T")

_MAX_BUFFER = 1 << 30
_MAX_KEYS = 16
_MISPLACED = {"duration": " It is record's.", "filter": " Did you mean `where`?"}


@dataclass(frozen=True)
class Options:
    """Each option in its one normal form. Profiler's docstring says what they mean."""

    period: int | None = None
    frequency: int | None = None
    where: str | None = None
    params: Mapping[str, object] | None = None
    fields: tuple[str, ...] = ()
    stacks: Stacks = None
    gate: Gate | None = None
    program: Program | None = None
    count_by: tuple[str, ...] = ()
    signal: int = 0
    limit: int | None = None
    output: str | os.PathLike[str] | None = None
    buffer_size: int | None = None


def explains_misspelling(function: Callable[P, T]) -> Callable[P, T]:
    """Makes an unknown keyword argument one of our errors, which suggests the right name."""
    known = inspect.signature(function).parameters.keys()

    @functools.wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
        for name in keywords.keys() - known:
            raise UsageError(
                f"a Profiler has no option `{name}`.{_MISPLACED.get(name) or suggest(name, known)}"
            )
        return function(*arguments, **keywords)

    return checked


def check_options(given: Mapping[str, Any]) -> Options:
    size = _positive("buffer_size", given.get("buffer_size"), _MAX_BUFFER)
    options = Options(
        period=_positive("period", given.get("period")),
        frequency=_positive("frequency", given.get("frequency")),
        where=given.get("where"),
        params=given.get("params"),
        fields=_texts("fields", given.get("fields")),
        stacks=_stacks(given.get("stacks", False)),
        gate=given.get("gate"),
        program=given.get("program"),
        count_by=_texts("count_by", given.get("count_by")),
        signal=_signal(given.get("signal")),
        limit=_positive("limit", given.get("limit")),
        output=given.get("output"),
        buffer_size=size and max(mmap.PAGESIZE, 1 << (size - 1).bit_length()),
    )
    if options.period and options.frequency:
        raise UsageError("give a period or a frequency, not both.")
    if not isinstance(options.gate, Gate | None):
        raise UsageError(f"gate is a pb.Gate, such as pb.Gate.inside('main'), not {options.gate!r:.60}.")
    if not isinstance(options.program, Program | None):
        raise UsageError(f"program is one of a BpfObject's `programs`, not {options.program!r:.60}.")
    if options.program and not options.program._is_perf_event:
        raise UsageError(f'program must be a SEC("perf_event"), but {options.program!r} is not.')
    if not isinstance(options.output, str | os.PathLike | None):
        raise UsageError(f"output is the path of a perf.data, not {options.output!r:.60}.")
    if options.output is not None:
        _check_output(options.output)
    if options.count_by:
        _check_counting(options)
    return options


def _check_output(path: str | os.PathLike[str]) -> None:
    from pyperfbpf.formats.export import is_export

    if is_export(path):
        raise UsageError(
            f"output streams perf.data only. For `{printable(os.fsdecode(path))}`, "
            "whose name promises another format, leave it out and call the Recording's save(), "
            "or end the name in .data."
        )


def _check_counting(options: Options) -> None:
    if len(options.count_by) > _MAX_KEYS:
        raise UsageError(f"count_by takes at most {_MAX_KEYS} keys.")
    for name in ("limit", "signal", "output"):
        if getattr(options, name):
            raise UsageError(f"count_by keeps no samples, so it does not go with `{name}`.")
    if options.stacks == "dwarf":
        raise UsageError(
            'counts cannot copy stacks. Leave out "dwarf": count_by=["stack"] needs no frame pointers.'
        )
    if options.stacks and "stack" not in (key.strip().lower() for key in options.count_by):
        raise UsageError('counts have stacks only as a key. Add "stack" to count_by.')


def _positive(name: str, value: object, most: int = (1 << 63) - 1) -> int | None:
    if value is None:
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if (
        isinstance(value, bool)
        or not isinstance(value, SupportsIndex)
        or not 0 < operator.index(value) <= most
    ):
        raise UsageError(f"{name} is a whole number from 1 to {most:,}, not {value!r:.60}.")
    return operator.index(value)


def _texts(name: str, value: Any) -> tuple[str, ...]:
    """One string is a list with commas, as on the command line. A dict becomes texts such as `size = arg0`."""
    if isinstance(value, Mapping):
        value = [value]
    if isinstance(value, str):
        value = split_list([value])
    elif isinstance(value, np.ndarray):
        value = np.atleast_1d(value).tolist()
    items = [value] if not isinstance(value, Iterable | None) else list(() if value is None else value)
    texts = []
    for item in items:
        if isinstance(item, Mapping) and all(isinstance(text, str) for pair in item.items() for text in pair):
            texts += [f"{column} = {expression}" for column, expression in item.items()]
        elif isinstance(item, str):
            texts.append(item)
        else:
            raise UsageError(
                f"{name} is a list of strings, such as ['addr'], or a dict such as {{'page': 'addr >> 12'}}; "
                f"but it has {item!r:.60}."
            )
    return tuple(dict.fromkeys(texts))


def _stacks(value: object) -> Stacks:
    kind = value.strip().lower() if isinstance(value, str) else value
    if isinstance(kind, np.ndarray):  # which would be compared item by item
        kind = kind.tolist()
    if kind in (None, False):
        return None
    for name in ("auto", "fp", "dwarf", "python", "mixed"):
        if kind in (name, True):
            return name
    raise UsageError(f'stacks is False, True, "fp", "dwarf", "python" or "mixed", not {value!r:.60}.')


def _signal(value: int | str | None) -> int:
    if not isinstance(value, str):
        return _positive("signal", value, signals.SIGRTMAX) or 0
    name, known = "SIG" + value.strip().upper().removeprefix("SIG"), signals.Signals.__members__
    if name not in known:
        raise UsageError(f"there is no signal `{printable(value)}`.{suggest(name, known)}")
    return known[name]
