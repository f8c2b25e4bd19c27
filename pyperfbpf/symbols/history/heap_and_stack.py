"""Mends the records of the heap and the stack, which lag behind what /proc/PID/maps would say."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from mmap import PROT_READ, PROT_WRITE

from pyperfbpf.perf.sideband import Comm, Fork, Mmap, Sideband
from pyperfbpf.symbols.history.mappings import is_file

_BRK_RANGE = 2**30 + 2**20  # how far above a program's end arch_randomize_brk() may put the heap
_ROUND = 2**24  # one randomised heap in 4,096 starts at a multiple of this too
#: Bits 44 and up of addresses, on x86-64 and on arm64.
_PIE_AREAS, _LIBRARY_AREAS = (0x5, 0xA), (0x7, 0xF)


@dataclass
class _Process:
    """What is known so far about where one process's heap can be."""

    program: str | None = None
    end: int = 0  # of the program's image
    running: bool = False  # exec is over, so that an anonymous mapping is no longer .bss
    heap: bool = False
    guess: int | None = None  # the record that we took for the heap


def mend_heap_and_stack(records: Sequence[Sideband]) -> list[Sideband]:
    """Returns the records, which are in time order, with the whole heap and stack under their names.

    A fault that grows the stack is sampled before the growth is recorded, so each stack gets its final
    size from the start. And since Linux 6.6 the first brk is recorded as anonymous, because the break has
    not moved yet: a later [heap] with the same start gives it away, and otherwise its address does.
    """
    mended = list(records)
    lowest: dict[int, int] = {}
    heaps = set()
    for record in records:
        if isinstance(record, Mmap) and record.path == "[stack]":
            end = record.start + record.length
            lowest[end] = min(record.start, lowest.get(end, end))
        elif isinstance(record, Mmap) and record.path == "[heap]":
            heaps.add((record.pid, record.start))
    processes: dict[int, _Process] = {}
    for index, record in enumerate(records):
        if isinstance(record, Comm) and record.exec:
            processes[record.pid] = _Process()
        elif isinstance(record, Fork) and record.pid != record.parent_pid:
            processes[record.pid] = replace(processes.get(record.parent_pid, _Process()), guess=None)
        elif isinstance(record, Mmap):
            process = processes.get(record.pid) or processes.setdefault(record.pid, _Process())
            end = record.start + record.length
            if record.path == "[stack]":
                mended[index] = record._replace(start=lowest[end], length=end - lowest[end])
            elif record.path == "[vdso]":
                process.running = True
            elif record.path == "[heap]":
                guess = None if process.guess is None else records[process.guess]
                if process.guess is not None and isinstance(guess, Mmap) and guess.start != record.start:
                    mended[process.guess] = guess
                process.heap, process.guess = True, None
            elif record.path != "//anon":
                if is_file(record.path) and not process.running and process.program in (None, record.path):
                    process.program, process.end = record.path, max(process.end, end)
            elif not process.running:
                if record.start <= process.end:
                    process.end = max(process.end, end)
            elif not process.heap and ((record.pid, record.start) in heaps or _is_first_brk(record, process)):
                mended[index] = record._replace(path="[heap]")
                process.heap, process.guess = True, index
    return mended


def _is_first_brk(mapping: Mmap, process: _Process) -> bool:
    """Guesses whether an anonymous mapping is the start of the heap.

    The kernel puts nothing else just above a program unless it is asked to, and people ask for round
    addresses.
    """
    if mapping.prot != PROT_READ | PROT_WRITE:
        return False
    if process.end >> 44 in _LIBRARY_AREAS:  # a static PIE, whose heap is where other PIEs would be
        return mapping.start >> 44 in _PIE_AREAS
    return (
        process.end < mapping.start + mapping.length
        and mapping.start < process.end + _BRK_RANGE
        and (mapping.start % _ROUND != 0 or process.end > 2**32)
    )
