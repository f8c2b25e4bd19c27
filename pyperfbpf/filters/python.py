"""Evaluates `stack has python(...)` on recorded samples."""

from __future__ import annotations

import fnmatch

import numpy as np

from pyperfbpf.fields import ragged
from pyperfbpf.fields.read import absent, either
from pyperfbpf.fields.store import Store
from pyperfbpf.filters import tree
from pyperfbpf.filters.regions import Verdict, count_marked
from pyperfbpf.perf.sideband import PythonCode
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.runtimes.cpython import codes
from pyperfbpf.symbols.stacks.python import distinct_python_stacks


def has_python(wanted: tree.PythonCodes, store: Store, history: History) -> Verdict:
    """It is false for a thread that ran no Python, and unknown where the frames that we lack could decide it."""

    def matches(code: PythonCode) -> bool:
        if not fnmatch.fnmatchcase(code.name, wanted.glob):
            return False
        glob = wanted.file or "*"
        return fnmatch.fnmatchcase(code.file if "/" in glob else code.file.rpartition("/")[2], glob)

    ids, stacks = distinct_python_stacks(store)
    stacks = ragged.flatten(stacks)
    true, unknown = codes.matching(stacks.data, history, matches)
    doubtful = np.where(codes.is_frame(stacks.data), unknown, stacks.data == 0)
    found = count_marked(true, stacks) > 0
    unsure = (count_marked(doubtful, stacks) > 0) & ~found
    return Verdict.unless(found[ids], either(unsure[ids], absent(store, codes.ARRAY)))
