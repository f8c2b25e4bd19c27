"""Which of a Store's arrays go in which of perf's slots. The rest go in the extension."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyperfbpf.errors import UsageError, notice
from pyperfbpf.fields.bits import Sample
from pyperfbpf.fields.store import Array, EventInfo, Ragged, Store
from pyperfbpf.fields.table import REGISTERS
from pyperfbpf.formats.perfdata.extension import MAX_ARRAYS, mark_words, sample_tail
from pyperfbpf.formats.perfdata.typed import WordEncoder, types_of
from pyperfbpf.perf.attr import Attr, Flag
from pyperfbpf.perf.decode_sideband import Misc
from pyperfbpf.perf.encode import encode_samples
from pyperfbpf.perf.layout import BRANCH_COUNTERS, BRANCH_HW_INDEX, Layout, Steps, number, sample_layout

_SLOTS = {
    "ip": Sample.IP,
    "pid": Sample.TID,
    "tid": Sample.TID,
    "time": Sample.TIME,
    "addr": Sample.ADDR,
    "id": Sample.ID,
    "cpu": Sample.CPU,
    "period": Sample.PERIOD,
    "callchain": Sample.CALLCHAIN,
    "raw": Sample.RAW,
    "branches": Sample.BRANCH_STACK,
    "user_regs": Sample.REGS_USER,
    "user_stack": Sample.STACK_USER,
    "weight": Sample.WEIGHT,
    "weight2": Sample.WEIGHT_STRUCT,
    "weight3": Sample.WEIGHT_STRUCT,
    "data_src": Sample.DATA_SRC,
    "txn": Sample.TRANSACTION,
    "phys_addr": Sample.PHYS_ADDR,
    "cgroup": Sample.CGROUP,
    "data_pgsz": Sample.DATA_PAGE_SIZE,
    "code_pgsz": Sample.CODE_PAGE_SIZE,
}
_REGS_ABI_64 = 2


class Schema:
    """How a Store's arrays are laid out in a file's samples.

    The first store that is written decides this for all that follow. In the file, event i has the id i + 1.
    """

    def __init__(self, store: Store) -> None:
        arch = store.machine.arch
        self._registers = {f"reg.{name}": index for index, name in REGISTERS.get(arch or "", {}).items()}
        self._several = len(store.events) > 1
        self.arrays = [name for name in store.arrays if name != "event"]
        if len(self.arrays) > MAX_ARRAYS:
            raise UsageError(f"a perf.data holds at most {MAX_ARRAYS} columns. Ask for fewer fields.")
        # Among several events, perf's slot for the id says which one a sample belongs to.
        slots = {"misc", *_SLOTS, *self._registers} - ({"id"} if self._several else set())
        self.extra = [name for name in self.arrays if name not in slots]
        self.types = types_of(store, self.extra)
        self._words = WordEncoder(self.types)
        self.attrs = [
            self._attr(event, names & slots)
            for event, names in zip(store.events, self._carried(store), strict=True)
        ]
        self.events = [
            replace(event, attr=attr.pack(), ids=(index + 1,))
            for index, (event, attr) in enumerate(zip(store.events, self.attrs, strict=True))
        ]
        layouts = [self._layout(attr, arch) for attr in self.attrs]
        self._plain = Steps([layout + sample_tail(self.extra, []) for layout in layouts])
        self._marked = Steps([layout + sample_tail(self.extra, self.arrays) for layout in layouts])

    def _carried(self, store: Store) -> list[set[str]]:
        """Returns, for each event, the names of the arrays that its samples have."""
        carried = [set(self.arrays) for _ in store.events]
        for name, absent in store.absent.items() if self._several else ():
            having = np.bincount(store.flat("event")[~absent], minlength=len(carried))
            if having.any() and name != "time":  # side-band records take their time from the first event
                for index in np.flatnonzero(having == 0):
                    carried[index].discard(name)
        return carried

    def _attr(self, event: EventInfo, names: set[str]) -> Attr:
        attr = Attr.unpack(event.attr)
        registers = sum(1 << index for name, index in self._registers.items() if name in names)
        bits: int = sum({_SLOTS[name] for name in names if name in _SLOTS})
        bits |= (Sample.REGS_INTR if registers else 0) | (Sample.IDENTIFIER if self._several else 0)
        if bits & Sample.WEIGHT_STRUCT:
            bits ^= bits & Sample.WEIGHT
        return replace(
            attr,
            sample_type=int(bits),
            read_format=0,
            flags=attr.flags | Flag.SAMPLE_ID_ALL.value,
            branch_sample_type=attr.branch_sample_type & ~(BRANCH_HW_INDEX | BRANCH_COUNTERS),
            sample_regs_user=attr.sample_regs_user if bits & Sample.REGS_USER else 0,
            sample_regs_intr=registers,
            config3=0,  # perf 6.1 would refuse the file; the event's name still has the term
        )

    def _layout(self, attr: Attr, arch: str | None) -> Layout:
        layout = sample_layout(attr, arch)
        return tuple(number(".id") if self._several and step.name == "id" else step for step in layout)

    def encode(self, store: Store) -> tuple[bytes, memoryview]:
        """Returns the notes that the samples need, and the samples' records."""
        notes, store = self._words.encode(store)
        arrays = dict(store.arrays)
        absent = {name: mask for name, mask in store.absent.items() if mask.any()}
        absent |= {name: np.ones(store.length, np.bool_) for name in self.arrays if name not in arrays}
        for word, names in mark_words(self.arrays).items() if absent else ():
            marks = np.zeros(store.length, np.uint64)
            for bit, name in enumerate(names):
                if name in absent:
                    marks[absent[name]] |= np.uint64(1 << bit)
            arrays[word] = marks
        if "misc" not in arrays:
            arrays["misc"] = np.full(store.length, Misc.USER)
        if registers := [name for name in self.arrays if name in self._registers]:
            none = np.logical_and.reduce([absent.get(n, np.zeros(store.length, bool)) for n in registers])
            arrays[".abi"] = np.where(none, 0, _REGS_ABI_64)
        events = store.flat("event") if self._several else None
        if events is not None:
            arrays[".id"] = events.astype(np.uint64) + np.uint64(1)
        steps = self._marked if absent else self._plain
        while (records := encode_samples(steps, store.length, arrays, events)) is None:
            arrays["user_stack"] = _shortened(arrays.get("user_stack"))
        return notes, records.data


def _shortened(stacks: Array | Ragged | None) -> Ragged:
    """Cuts the longest stack copies. The kernel can fill a record with one, which leaves no room for our
    fields.
    """
    if not isinstance(stacks, Ragged) or not stacks.lengths.any():
        raise UsageError("a sample does not fit in perf's 64 KiB record. Ask for fewer fields.")
    notice("the longest copies of the stack were shortened to fit in perf's 64 KiB records")
    return replace(stacks, lengths=np.minimum(stacks.lengths, max(int(stacks.lengths.max()) - 512, 0)))
