"""DWARF unwinding: from registers and a copy of the stack to an ordinary call chain."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.errors import UnsupportedError
from pyperfbpf.fields.store import Array, Ragged, Store
from pyperfbpf.perf.attr import Attr
from pyperfbpf.perf.pointers import pointer
from pyperfbpf.symbols.binaries import rules
from pyperfbpf.symbols.binaries.binary import LIBDW
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.mappings import is_anonymous
from pyperfbpf.symbols.history.spaces import code_spaces
from pyperfbpf.symbols.origins.finder import BinaryFinder
from pyperfbpf.symbols.runtimes import jit
from pyperfbpf.symbols.stacks import chains


class _Architecture(NamedTuple):
    """How perf and DWARF number the registers of one architecture."""

    registers: tuple[int, ...]  # perf's index of each DWARF register
    pc: int  # perf's index
    sp: int  # DWARF numbers
    fp: int
    address_mask: int


_ARCHITECTURES = {
    "x86_64": _Architecture((0, 3, 2, 1, 4, 5, 6, 7, *range(16, 24), 8), 8, 7, 6, 2**64 - 1),
    "aarch64": _Architecture(tuple(range(32)), 32, 31, 29, 2**48 - 1),
}


def unwind(store: Store, history: History) -> Store:
    """The same samples with `user_regs` and `user_stack` turned into the user part of `callchain`."""
    if "user_stack" not in store.arrays or "user_regs" not in store.arrays:
        return store
    arch = store.machine.arch or history.machine.arch
    if arch not in _ARCHITECTURES:
        raise UnsupportedError(
            f"DWARF stacks can be unwound for x86_64 and aarch64, and this recording is from "
            f"{arch or 'an unknown architecture'}. Record with frame pointers instead."
        )
    masks = np.array([Attr.unpack(event.attr).sample_regs_user for event in store.events], np.uint64)
    event = chains.column(store, "event")
    mask_of_row = masks[np.zeros(store.length, np.intp) if event is None else event]
    starts, lengths = np.zeros((2, store.length), np.int64)
    words = np.empty(0, np.uint64)
    for mask in set(masks.tolist()):
        rows = np.flatnonzero(mask_of_row == np.uint64(mask))
        more, lengths[rows] = _unwind(store.take(rows), history, _ARCHITECTURES[arch], mask)
        starts[rows] = len(words) + np.cumsum(lengths[rows]) - lengths[rows]
        words = np.concatenate([words, more])
    spent = ("user_regs", "user_stack")
    arrays = {name: array for name, array in store.arrays.items() if name not in spent}
    absent = {name: mask for name, mask in store.absent.items() if name not in spent}
    if "callchain" in absent:
        absent["callchain"] = absent["callchain"] & (lengths == 0)
    return replace(store, arrays={**arrays, "callchain": Ragged(words, starts, lengths)}, absent=absent)


def finish_stacks(store: Store, history: History) -> Store:
    """The same samples without `stack_copy`, which BPF code sends for the part of a stack that it had no rules for."""
    copied = np.flatnonzero(chains.rows_of(store, "stack_copy", np.uint8).lengths)
    arrays = {name: array for name, array in store.arrays.items() if name != "stack_copy"}
    if len(copied):
        arch = _ARCHITECTURES[store.machine.arch or history.machine.arch or ""]
        more, more_lengths = _unwind(store.take(copied), history, arch, 0)
        old = chains.rows_of(store, "callchain", np.uint64)
        starts, lengths = old.starts.copy(), old.lengths.copy()
        starts[copied], lengths[copied] = len(old.data) + np.cumsum(more_lengths) - more_lengths, more_lengths
        arrays["callchain"] = Ragged(np.concatenate([old.data, more]), starts, lengths)
    absent = {name: mask for name, mask in store.absent.items() if name != "stack_copy"}
    return replace(store, arrays=arrays, absent=absent)


def _unwind(store: Store, history: History, arch: _Architecture, mask: int) -> tuple[Array, Array]:
    def column(index: int) -> int:
        """Where a register is in a row, which begins with the ABI word; 0 if it was not recorded."""
        return 1 + (mask & (1 << index) - 1).bit_count() if mask >> index & 1 else 0

    spaces, finder = history.derived(code_spaces), BinaryFinder(history)
    registers = chains.rows_of(store, "user_regs", np.uint64)
    if not column(arch.pc):
        registers = replace(registers, lengths=np.zeros_like(registers.lengths))
    resumes = "stack_copy" in store.arrays
    dumps = chains.rows_of(store, "stack_copy" if resumes else "user_stack", np.uint8)
    c_kernel, _keep_kernel = chains.for_c(chains.rows_of(store, "callchain", np.uint64))
    c_registers, _keep_registers = chains.for_c(registers)
    lengths = np.zeros(store.length, np.int64)
    words: Array = np.empty(0, np.uint64)
    fields = {
        "spaces": spaces.tree,
        "mappings": ffi.new("struct ppb_unwind_mapping[]", len(spaces.mappings)),
        "columns": [column(index) for index in arch.registers],
        "pc_column": column(arch.pc),
        "sp": arch.sp,
        "fp": arch.fp,
        "address_mask": arch.address_mask,
        "most_frames": chains.frame_limit(store),
        "resumes": resumes,
        "states": pointer("int64_t", chains.states_of(store, spaces)),
        "kernel": c_kernel[0],
        "registers": c_registers[0],
        "stacks": pointer("uint8_t", dumps.data),
        "stack_starts": pointer("int64_t", dumps.starts),
        "stack_sizes": pointer("int64_t", dumps.lengths),
        "lengths": pointer("int64_t", lengths),
    }
    unwinder: Any = ffi.new("struct ppb_unwinder *", fields)
    in_use: list[Array] = []
    while True:
        with LIBDW:
            wanted = lib.ppb_unwind(unwinder)
        if wanted == lib.PPB_UNWIND_DONE:
            return words[: unwinder.used], lengths
        if wanted == lib.PPB_UNWIND_FULL:
            words = np.concatenate([words, np.empty(len(words) + 4096, np.uint64)])
            unwinder.words, unwinder.room = pointer("uint64_t", words), len(words)
            continue
        entry, mapping = unwinder.mappings[wanted], spaces.mappings[wanted]
        entry.loaded = True
        if mapping and (found := finder.locate(mapping)):
            with LIBDW:
                entry.cfi, entry.bias = found[0].cfi, found[1]
            in_use.append(found[0].compact_rules)
            entry.rules, entry.rule_count = rules.for_c(in_use[-1])
        elif mapping and is_anonymous(mapping.path):
            entry.trampolines = jit.is_python(history, mapping)
