"""Samples as a pandas DataFrame."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from pyperfbpf.errors import Error
from pyperfbpf.samples.table import Table


def to_pandas(table: Table, names: Iterable[str]) -> Any:
    try:
        pandas = importlib.import_module("pandas")
    except ImportError as error:
        raise Error("to_pandas needs pandas. Install it: pip install pandas") from error
    nullable = {"b": "BooleanArray", "i": "IntegerArray", "u": "IntegerArray", "f": "FloatingArray"}
    columns = {}
    for name in names:
        column = table._column(name, expression=True)
        values = np.asarray(column.public())
        if values.dtype.kind not in nullable:
            values = values.astype(object)
            if column.missing is not None:
                values[column.missing] = None
            # pandas would make strings UTF-8, which a name with undecodable bytes is not.
            columns[name] = pandas.Series(values, dtype=object)
        elif column.missing is None:
            columns[name] = values
        else:  # as floats with NaN, addresses would lose their low bits
            columns[name] = getattr(pandas.arrays, nullable[values.dtype.kind])(
                values, column.missing, copy=True
            )
    return pandas.DataFrame(columns, index=pandas.RangeIndex(len(table)))
