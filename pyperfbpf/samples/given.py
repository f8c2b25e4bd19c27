"""Checks what users hand in as arrays: the rows to select, and the values of their own columns."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np

from pyperfbpf.errors import UsageError
from pyperfbpf.fields.data_src import CONSTANTS
from pyperfbpf.fields.store import Array, Mask, Store
from pyperfbpf.fields.table import REGISTERS, find_field
from pyperfbpf.filters.scope import FUNCTIONS, SEQUENCES
from pyperfbpf.filters.source import quoted
from pyperfbpf.perf.layout import RAGGED
from pyperfbpf.samples.table import IMPLIED

_TAKEN = (
    "and",
    "or",
    "not",
    "in",
    "has",
    "mapping",
    "python",
    "event",
    "count",
    "overflow",
    "misc",
    "truncated",
)
_WIDEST = {"b": np.bool_, "i": np.int64, "u": np.uint64, "f": np.float64}


def chosen_rows(choice: object, length: int) -> Array | slice:
    """Returns the rows that a slice, a mask or a list of indices picks out of so many."""
    if isinstance(choice, slice):
        try:
            return slice(*choice.indices(length)) if (choice.step or 1) > 0 else np.arange(length)[choice]
        except (TypeError, ValueError) as error:
            raise UsageError(f"this is not a slice of rows: {error}.") from None
    if isinstance(choice, tuple) or not isinstance(choice, Iterable):
        raise UsageError(
            "a column is chosen by its name, and rows by a mask, a slice or a list of indices; "
            f"not by {type(choice).__name__}."
        )
    values, missing = _as_array(choice, "the selection")
    if values.dtype.kind == "b":
        if len(values) != length:
            raise UsageError(f"the mask has {len(values):,} values, but there are {length:,} rows.")
        return np.flatnonzero(values)  # as in a filter, a row whose answer is unknown is left out
    if not len(values):
        return np.empty(0, np.intp)
    if values.dtype.kind not in "iu" or missing is not None:
        raise UsageError(
            "rows are chosen by booleans or by whole numbers, and columns by one name at a time."
        )
    for index in (int(values.min()), int(values.max())):
        check_index(index, length)
    return values.astype(np.intp, copy=False)


class NoSuchRow(UsageError, IndexError):
    """An index lies beyond the last row."""


def check_index(index: int, length: int) -> int:
    if not -length <= index < length:
        raise NoSuchRow(f"there is no row {index:,} among {length:,}.")
    return index % length


def with_column(store: Store, name: str, given: object) -> Store:
    """Adds or replaces a column. It is copied, so that later changes to the user's array do not reach it."""
    what, is_single = f"the column {quoted(name)}", isinstance(given, str) or not isinstance(given, Iterable)
    values, missing = _as_array([given] if is_single else given, what)
    if not is_single and len(values) != store.length:
        raise UsageError(f"{what} has {len(values):,} values, but there are {store.length:,} rows.")
    texts = {other: known for other, known in store.texts.items() if other != name}
    if values.dtype == object:
        numbered: dict[str, int] = {}
        present = slice(None) if missing is None else ~missing
        codes = np.zeros(len(values), np.uint32)
        codes[present] = [numbered.setdefault(str(text), len(numbered)) for text in values[present].tolist()]
        values, texts[name] = codes, tuple(numbered)
    repeats = store.length if is_single else 1
    absent = {other: mask for other, mask in store.absent.items() if other != name}
    if missing is not None:
        absent[name] = missing.repeat(repeats)
    return replace(store, arrays={**store.arrays, name: values.repeat(repeats)}, absent=absent, texts=texts)


def check_name(name: str, columns: Iterable[str], hidden: Iterable[str] = ()) -> None:
    """A user's column needs a name that filters can spell, and that means nothing else in them."""
    if not re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)*", name):
        raise UsageError(
            f"{quoted(name)} cannot name a column. Use letters, digits and underscores, as in Python."
        )
    lower = name.lower()
    is_field = any(find_field(lower, arch) for arch in REGISTERS)
    if is_field or lower in {*_TAKEN, *hidden, *RAGGED, *IMPLIED, *CONSTANTS, *FUNCTIONS, *SEQUENCES}:
        raise UsageError(
            f"{quoted(name)} already has a meaning in filters or files. Choose another, such as my_{lower}."
        )
    for other in columns:
        if other != name and other.lower() == lower:
            raise UsageError(f"there is a column {quoted(other)}, and filters ignore the case of names.")


def _as_array(given: Any, what: str) -> tuple[Array, Mask | None]:
    """Returns booleans, 64-bit numbers, or strings as objects; and which are missing, if any are."""
    if isinstance(given, bytes | bytearray | Mapping | Set):
        raise UsageError(f"{what} is {type(given).__name__}, where a list or an array should be.")
    if hasattr(given, "to_list") and not isinstance(getattr(given, "dtype", None), np.dtype):
        given = given.to_list()  # numpy would turn whole numbers with gaps, of pandas or Polars, into floats
    elif hasattr(given, "to_pylist"):
        given = given.to_pylist()
    array = np.ma.asanyarray(given) if hasattr(given, "__array__") else np.fromiter(given, object)
    if array.ndim != 1:
        raise UsageError(f"{what} has {array.ndim} dimensions, where one value for each row should be.")
    values, missing = np.asarray(array), np.ma.getmaskarray(array)
    if values.dtype.kind in "UT":
        values = values.astype(object)
    elif values.dtype == object:
        values, missing = _from_items(values, missing, what)
    elif values.dtype.kind in _WIDEST:
        values = values.astype(_WIDEST[values.dtype.kind], copy=False)
    else:
        raise UsageError(f"{what} holds {values.dtype}. Convert that to numbers or strings first.")
    if values.dtype.kind == "f":
        missing = missing | np.isnan(values)
    if not missing.any():
        return values, None
    return values if values.dtype == object else np.where(missing, values.dtype.type(0), values), missing


def _from_items(items: Array, missing: Mask, what: str) -> tuple[Array, Mask]:
    kinds = set(map(type, items.tolist()))
    if not all(issubclass(kind, str | numbers.Integral | np.bool_) for kind in kinds):
        missing = missing | np.fromiter(map(_is_missing, items.tolist()), np.bool_, len(items))
    present = items[~missing].tolist()
    kinds = set(map(type, present))
    if kinds and all(issubclass(kind, str) for kind in kinds):
        return items, missing
    for allowed, dtype in ((bool | np.bool_, "?"), (numbers.Integral, "i8"), (numbers.Real, "f8")):
        if all(issubclass(kind, allowed) for kind in kinds) and (kinds or dtype == "i8"):
            if dtype == "i8":
                present = list(map(int, present))
                dtype = "u8" if max(present, default=0) >> 63 > 0 and min(present) >= 0 else dtype
            values = np.zeros(len(items), dtype)
            try:
                values[~missing] = np.array(present, dtype)
            except OverflowError:
                raise UsageError(f"{what} has a number that does not fit in 64 bits.") from None
            return values, missing
    names = " and ".join(sorted(kind.__name__ for kind in kinds))
    raise UsageError(
        f"{what} holds {names}. It takes either numbers or strings, with None for a missing one."
    )


def _is_missing(item: object) -> bool:
    is_nan = isinstance(item, float | np.floating) and math.isnan(item)
    return item is None or item is np.ma.masked or is_nan or type(item).__name__ == "NAType"  # pandas' own
