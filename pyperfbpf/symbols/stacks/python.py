"""Names Python stacks, and weaves them into the native stacks of the same samples."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from pyperfbpf.fields import ragged
from pyperfbpf.fields.store import Array, Mask, Ragged, Store
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.runtimes.cpython import codes
from pyperfbpf.symbols.stacks import chains
from pyperfbpf.symbols.stacks.frames import Frame, Stacks

_LOOP = re.compile(r"_PyEval_EvalFrameDefault\b")
#: What only passes a call on to the loop; and the loop's own instructions, in a build that makes functions of them.
_AROUND_THE_LOOP = re.compile(
    r"_?PyEval_(EvalFrame|EvalCode|Vector)\b|_PyFunction_Vectorcall\b|_TAIL_CALL_|py::"
)
_UNPLACED = int(codes.NO_PLACE) - 1


def distinct_python_stacks(store: Store) -> tuple[Array, Ragged]:
    """Each sample's row among the distinct Python stacks, and those stacks."""
    rows = chains.rows_of(store, codes.ARRAY, np.uint64)
    ids, firsts = chains.distinct(rows, np.zeros(store.length, np.int64))
    return ids, rows[firsts]


def code_ids(stores: Iterable[Store]) -> set[int]:
    """The ids of the code objects on these samples' stacks."""
    words = (ragged.flatten(distinct_python_stacks(store)[1]).data for store in stores)
    return {number for each in words for number in np.unique(each >> codes.ID_SHIFT).tolist()}


def innermost_frames(store: Store, history: History) -> tuple[Array, list[Frame]]:
    """Each sample's innermost Python frame, as an index into a list of them; -1 if it has none."""
    rows = chains.rows_of(store, codes.ARRAY, np.uint64)
    leaves = np.zeros(store.length, np.uint64)
    leaves[rows.lengths > 0] = rows.data[rows.starts[rows.lengths > 0]]
    return _named(leaves, history)


def lacks_native_frames(store: Store) -> bool:
    """Whether Python's frames have taken the place of the native ones in some sample, as with stacks="python"."""
    if codes.ARRAY not in store.arrays:
        return False
    native, python = (chains.rows_of(store, name, np.uint64) for name in ("callchain", codes.ARRAY))
    return bool(((python.lengths > 0) & (native.lengths == 0)).any())


def native_alone(store: Store) -> Store:
    """The same samples without their Python frames. One that has no others is left with its `ip`."""
    return replace(store, arrays={name: a for name, a in store.arrays.items() if name != codes.ARRAY})


def python_alone(store: Store) -> Store:
    """The same samples, as stacks="python" would have had them: only those without Python frames keep their own."""
    if codes.ARRAY not in store.arrays:
        return store
    native, python = (chains.rows_of(store, name, np.uint64) for name in ("callchain", codes.ARRAY))
    kept = Ragged(native.data, native.starts, np.where(python.lengths > 0, 0, native.lengths))
    return replace(store, arrays={**store.arrays, "callchain": kept})


def _named(words: Array, history: History) -> tuple[Array, list[Frame]]:
    indices, is_frame = np.full(len(words), -1, np.int32), codes.is_frame(words)
    distinct, indices[is_frame] = np.unique(words[is_frame], return_inverse=True)
    places = codes.places(distinct, history)
    return indices, [Frame(0, name, codes.MODULE, file, line) for name, file, line in places]


def with_python(native: Stacks, store: Store, history: History) -> Stacks:
    """The same samples' stacks, with their Python frames."""
    python_ids, rows = distinct_python_stacks(store)
    rows = ragged.flatten(rows)
    indices, frames = _named(rows.data, history)
    indices[indices >= 0] += len(native.frames)
    pairs, ids = np.unique(native.ids * len(rows.starts) + python_ids, return_inverse=True)
    of_native, of_python = np.divmod(pairs, max(len(rows.starts), 1))

    # A sample that has only one of the two kinds keeps that stack as it is.
    alone = _selected(Ragged(indices, rows.starts, rows.lengths), indices >= 0)
    has_python, has_native = rows.lengths[of_python] > 0, native.stacks.lengths[of_native] > 0
    starts = np.where(
        has_python, len(native.stacks.data) + alone.starts[of_python], native.stacks.starts[of_native]
    )
    lengths = np.where(has_python, alone.lengths[of_python], native.stacks.lengths[of_native])

    both = np.flatnonzero(has_python & has_native)
    weaver = _Weaver(native, rows, indices)
    woven = list(map(weaver.weave, of_native[both].tolist(), of_python[both].tolist()))
    lengths[both] = list(map(len, woven))
    starts[both] = len(native.stacks.data) + len(alone.data) + np.cumsum(lengths[both]) - lengths[both]
    data = np.concatenate([native.stacks.data, alone.data, np.fromiter(itertools.chain(*woven), np.int32)])

    return Stacks(
        ids,
        ragged.flatten(Ragged(data, starts, lengths)),
        native.frames + frames,
        native.truncated[of_native] | _is_truncated(rows)[of_python],
        np.concatenate([native.inlined, np.zeros(len(frames), np.bool_)]),
    )


def _selected(rows: Ragged, kept: Mask) -> Ragged:
    """The items that are marked, of rows that lie end to end."""
    before = np.concatenate(([0], np.cumsum(kept)))
    return Ragged.packed(rows.data[kept], before[rows.starts + rows.lengths] - before[rows.starts])


def _is_truncated(rows: Ragged) -> Mask:
    truncated: Mask = rows.lengths > 0
    truncated[truncated] = rows.data[(rows.starts + rows.lengths - 1)[truncated]] == 0
    return truncated


class _Weaver:
    """Puts each run of Python frames in the place of the call of the evaluation loop that is running them.

    The kernel has found that call by its place on the C stack, where it could. Otherwise we go by its name.
    """

    def __init__(self, native: Stacks, rows: Ragged, indices: Array) -> None:
        self._native, self._rows, self._indices = native, rows, indices
        self._inlined: list[bool] = native.inlined.tolist()
        self._loops = {i for i, frame in enumerate(native.frames) if _LOOP.match(frame.symbol or "")}
        self._hidden = self._loops | {
            i for i, frame in enumerate(native.frames) if _AROUND_THE_LOOP.match(frame.symbol or "")
        }
        marks = np.flatnonzero(indices < 0)
        self._marks: list[int] = marks.tolist()
        self._first_marks: list[int] = [*np.searchsorted(marks, rows.starts).tolist(), len(marks)]

    def weave(self, native_id: int, python_id: int) -> list[int]:
        frames: list[int] = self._native.stacks.row(native_id).tolist()
        # A call is one function that is not inlined, after those that were inlined into it.
        ends = [end for end, frame in enumerate(frames, 1) if not self._inlined[frame]]
        hidden = self._hidden
        calls = [
            [] if frames[end - 1] in hidden else [frame for frame in frames[start:end] if frame not in hidden]
            for start, end in _spans(ends)
        ]
        runs = self._runs_of(python_id)
        placed = [call for call, _ in itertools.takewhile(lambda run: run[0] < len(calls), runs)]
        for call in placed:
            calls[call] = []
        if len(placed) < len(runs):
            first = placed[-1] + 1 if placed else 0
            loops = [call for call in range(first, len(ends)) if frames[ends[call] - 1] in self._loops]
            placed += _by_name(loops, len(runs) - len(placed), len(calls), self._native.truncated[native_id])
        calls.append([])
        for call, (_, python) in zip(placed, runs, strict=True):
            calls[call] += python
        return list(itertools.chain(*calls))

    def _runs_of(self, python_id: int) -> list[tuple[int, list[int]]]:
        """Each run of frames, after the index of the native call that it belongs to."""
        first, length = int(self._rows.starts[python_id]), int(self._rows.lengths[python_id])
        frames: list[int] = self._indices[first : first + length].tolist()
        runs, start = [], 0
        for end in self._marks[self._first_marks[python_id] : self._first_marks[python_id + 1]]:
            word = int(self._rows.data[end])
            runs.append((word - 1 if word else _UNPLACED, frames[start : end - first]))
            start = end - first + 1
        return [run for run in (*runs, (_UNPLACED, frames[start:])) if run[1]]


def _spans(ends: Sequence[int]) -> zip[tuple[int, int]]:
    return zip([0, *ends], ends, strict=False)


def _by_name(loops: list[int], runs: int, beyond: int, is_truncated: bool) -> list[int]:
    """A call for each run. We pair them off from the root, since the innermost loop may have no frame yet, or no name.

    If the native stack lacks its root, we go from the leaf, and the runs that are left over come `beyond` it.
    """
    if is_truncated or not loops:
        return (loops + [beyond] * runs)[:runs]
    return ([loops[0]] * runs + loops)[-runs:]
