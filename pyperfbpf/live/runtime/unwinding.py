"""What all events of a Profiler share in order to unwind stacks in the kernel: the walker, and its tables."""

from __future__ import annotations

import mmap
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.raw import MMAPABLE, MapType, RawMap
from pyperfbpf.bpf.template import Instance
from pyperfbpf.errors import Error, printable
from pyperfbpf.fields.store import Array, Ragged
from pyperfbpf.filters.kernel.assembler import Code
from pyperfbpf.filters.kernel.linker import routines_of
from pyperfbpf.live.runtime import rule_tables
from pyperfbpf.live.runtime.rule_tables import FileKey, RuleTables
from pyperfbpf.live.runtime.table_keeper import TableKeeper
from pyperfbpf.live.system import probes
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.perf.drain import Drain
from pyperfbpf.perf.sideband import Sideband

MOST_TAILS = 1 << 13

_TAIL = np.dtype([("outer", "u8"), ("words", "u8", lib.PPB_TAIL_WORDS)])  # struct ppb_stack_tail


class Unwinding:
    """It loads nothing until a filter first needs its `routines`, and then calls `on_load`.

    From then on its owner passes it every side-band record, and calls `update` regularly and whenever the drain's
    bell rings. `counts_stacks` says that an event counts by whole stacks.
    """

    def __init__(
        self, subject: Subject, drain: Drain, on_load: Callable[[], None], *, counts_stacks: bool
    ) -> None:
        self._subject, self._drain, self._on_load, self._counts_stacks = (
            subject,
            drain,
            on_load,
            counts_stacks,
        )
        self._stack = ExitStack()
        self._lock = threading.Lock()
        self._keeper: TableKeeper | None = None
        self._routines: dict[Hashable, Code] = {}
        self._lacked_table = False

    def close(self) -> None:
        self._stack.close()
        self._keeper, self._on_load = None, lambda: None  # They hold files open, directly or through a cycle.

    def routines(self) -> dict[Hashable, Code]:
        """Returns the walker's routines. By then the files that the target has, or starts with, have tables."""
        if not self._routines:
            with self._lock, ExitStack() as stack:
                self._load(stack)
                self._stack.enter_context(stack.pop_all())
            self._on_load()
        return self._routines

    def remember(self, records: Sequence[Sideband]) -> None:
        if self._keeper:
            self._keeper.remember(records)

    @property
    def is_loaded(self) -> bool:
        return self._keeper is not None

    def update(self) -> None:
        """Loads the tables that are missing, and releases those that are no longer used."""
        with self._lock:
            if self._keeper:
                self._keeper.update(self._take_wanted())

    def take_copied(self) -> bool:
        """Returns whether any sample has carried a copy of its stack since this was last asked."""
        copied, self._news.copied = self._news.copied, False
        return bool(copied)

    def with_tails(self, heads: Ragged, tails: Array) -> Ragged:
        """Completes the stacks in the keys of counts. A deep one has the number of its next piece in `tails`."""
        if not tails.any():
            return heads
        keys, values = self._tails.dump()
        pieces = dict(zip(values.reshape(-1).view("u8").tolist(), keys.reshape(-1).view(_TAIL), strict=True))
        parts, lengths = [], heads.lengths.copy()
        for row, number in enumerate(tails.tolist()):
            parts.append(heads.data[heads.starts[row] :][: heads.lengths[row]])
            while number:
                parts.append(pieces[number]["words"])
                lengths[row] += lib.PPB_TAIL_WORDS
                number = int(pieces[number]["outer"])
        return Ragged.packed(np.concatenate(parts), lengths)

    def caveats(self, *, undecided: bool) -> Iterator[str]:
        """`undecided` says that a filter on stacks left some samples so."""
        if not self._keeper:
            return
        lacked_table = (self._lacked_table or self._news.wanted_any) and not self._keeper.refused
        if lacked_table and (undecided or self._counts_stacks):
            yield (
                "some code was sampled before its table for unwinding was loaded, as happens just after an exec or a "
                "dlopen, so `stack has` and `count_by` saw those stacks only as far as that code. Recorded stacks are "
                'whole, and can be filtered and counted afterwards. If the code has frame pointers, stacks="fp" '
                "needs no tables."
            )
        if self._news.met_32_bits:
            yield (
                "a 32-bit process was sampled. Its stacks follow frame pointers, which do not show where a stack "
                "ends, so all of them end in [truncated]."
            )
        if refused := list(self._keeper.refused):
            others = f" and {len(refused) - 1:,} other files" if refused[1:] else ""
            yield (
                f"the tables for unwinding reached their bound of {rule_tables.MOST_BYTES >> 20} MiB, and had no "
                f"room for {printable(refused[0])}{others}. Stacks through that code were copied, which is slower, "
                "and `stack has` and `count_by` saw them only as far as that code. Sample fewer programs."
            )

    def _load(self, stack: ExitStack) -> None:
        tables = RuleTables(stack)
        news = RawMap(MapType.ARRAY, "ppb_news", 4, ffi.sizeof("struct ppb_walk_news"), 1, MMAPABLE)
        self._memory = stack.enter_context(closing(news)).memory()
        self._news: Any = ffi.from_buffer("struct ppb_walk_news *", self._memory)
        tails = RawMap(MapType.HASH, "ppb_tails", _TAIL.itemsize, 8, MOST_TAILS if self._counts_stacks else 1)
        self._tails = stack.enter_context(closing(tails))
        maps = {"files": tables.files, "nodes": tables.nodes, "news": news, "tails": tails}
        constants = {"page_shift": mmap.PAGESIZE.bit_length() - 1}
        walker = Instance(stack, probes.OBJECTS / "unwind.bpf.o", constants, maps)
        # A whole machine maps far more code than it runs, so there a table waits until a sample needs it.
        keeper = TableKeeper(tables, eager=not self._subject.whole_machine)
        with suppress(Error, OSError):  # Attaching says better what is wrong with the target.
            keeper.load_ahead(self._subject.files())
        self._drain.ring_for(self._news)
        stack.callback(self._drain.ring_for, ffi.NULL)
        self._keeper, self._routines = keeper, routines_of(walker, "unwind")

    def _take_wanted(self) -> list[FileKey]:
        """A key that is torn or wiped here matches no file, and the next walk that needs the table asks again."""
        if not self._news.wanted_any:
            return []
        self._news.wanted_any, self._lacked_table = False, True
        slots = np.frombuffer(ffi.buffer(self._news.wanted), np.uint64).reshape(lib.PPB_WANTED_FILES, -1)
        wanted = [FileKey(*key) for key in slots.tolist() if any(key)]
        slots[:] = 0
        return wanted
