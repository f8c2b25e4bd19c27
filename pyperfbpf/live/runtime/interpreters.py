"""What a Profiler's events share in order to see Python: the BPF routines, and the names that they send."""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np

from pyperfbpf.bpf.raw import PRESERVE_ELEMS, MapType, RawMap
from pyperfbpf.bpf.template import Instance
from pyperfbpf.caching import cached_property
from pyperfbpf.fields.store import Ragged, Store
from pyperfbpf.filters.kernel.assembler import Code
from pyperfbpf.filters.kernel.linker import routines_of
from pyperfbpf.live.system import probes
from pyperfbpf.perf.decode import scan
from pyperfbpf.perf.sideband import PythonCode
from pyperfbpf.symbols.runtimes.cpython.codes import ARRAY
from pyperfbpf.symbols.runtimes.cpython.pieces import Assembler

#: The array of counts that has a hash of each one's Python stack, until the stack takes its place.
PYTHON_HASH = ".python"

_RAW_DATA = 12  # after a record's header and the size of its raw data


class Interpreters:
    """Nothing is loaded until an event asks for `routines`. What it opens is closed by `stack`.

    The kernel side finds each interpreter by itself, so it is given only the table of versions.
    """

    def __init__(self, stack: ExitStack, cpus: Sequence[int]) -> None:
        self._stack, self._slots = stack.enter_context(ExitStack()), max(cpus) + 1
        self._assembler = Assembler()
        #: Pieces of names that were sent for threads that are asleep, and so came by no perf event.
        self.swept: deque[bytes] = deque()
        self._received: set[int] = set()
        self._object: Instance | None = None

    @property
    def in_use(self) -> bool:
        return self._object is not None

    @cached_property
    def routines(self) -> Mapping[Hashable, Code]:
        from pyperfbpf.symbols.runtimes.cpython.layouts import versions_for_bpf

        self._object = Instance(
            self._stack,
            probes.OBJECTS / "python.bpf.o",
            {"python_versions": versions_for_bpf()},
            {"python_names": self._names},
        )
        return routines_of(self._object, "python")

    @cached_property
    def _names(self) -> RawMap:
        names = RawMap(MapType.PERF_EVENT_ARRAY, "ppb_python_names", 4, 4, self._slots, PRESERVE_ELEMS)
        return self._stack.enter_context(closing(names))

    def send_names_to(self, rings: Mapping[int, int]) -> None:
        """`rings` has an output event for each CPU."""
        for cpu, fd in rings.items():
            self._names.update(struct.pack("I", cpu), struct.pack("I", fd))

    def codes_in(self, records: Any) -> Iterator[PythonCode]:
        """The code objects that are completed by the samples among these side-band records."""
        samples, view = scan(records).samples, memoryview(records)
        spans = zip(samples.starts.tolist(), samples.sizes.tolist(), strict=True)
        pieces = [bytes(view[start + _RAW_DATA : start + size]) for start, size in spans]
        while self.swept:
            pieces.append(self.swept.popleft())
        for code in filter(None, map(self._assembler.add, pieces)):
            self._received.add(code.id)
            yield code

    def renew(self) -> set[int]:
        """Has the kernel send each code object again. Returns the ids of those that it has sent since last time."""
        if self._object:
            self._object.globals["python_epoch"] += 1
        received, self._received = self._received, set()
        return received

    def with_counted_stacks(self, counts: Store) -> Store:
        """The counts, with each Python stack in place of its hash. One that a full ring held back is truncated."""
        if PYTHON_HASH not in counts.arrays:
            return counts
        known, truncated = self._assembler.stacks, np.zeros(1, np.uint64)
        stacks = [
            known.get(key, truncated) if key else truncated[:0] for key in counts.flat(PYTHON_HASH).tolist()
        ]
        rows = Ragged.packed(
            np.concatenate([truncated[:0], *stacks]), np.array(list(map(len, stacks)), np.int64)
        )
        arrays = {name: array for name, array in counts.arrays.items() if name != PYTHON_HASH}
        return replace(counts, arrays={**arrays, ARRAY: rows})
