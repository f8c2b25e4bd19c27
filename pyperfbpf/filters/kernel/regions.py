"""Code for `in` and `has`."""

from __future__ import annotations

import array
import itertools
import re
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from pyperfbpf._native import ffi, lib
from pyperfbpf.errors import UsageError, printable
from pyperfbpf.filters import tree
from pyperfbpf.filters.kernel.assembler import FP, R0, R1, R2, R3, R4, R5, R8, R9, Label
from pyperfbpf.filters.kernel.frame import BASES, CPU, TABLE, WORD, At, Frame, Function, offset_of
from pyperfbpf.filters.kernel.globs import automaton, items_of, spellings
from pyperfbpf.filters.kernel.symbol_ranges import FILE_SHIFT, SymbolRanges

SPECIAL_MAPPINGS = {
    "[heap]": lib.PPB_REGION_HEAP,
    "[stack]": lib.PPB_REGION_STACK,
    "[vdso]": lib.PPB_REGION_VDSO,
    "[anon]": lib.PPB_REGION_ANON,
}
_FEW_BOUNDS = 6
_BPF_LOOP = 181
_START, _END, _ANSWER, _BIAS = (
    ffi.offsetof("struct ppb_memo", member) for member in ("start", "end", "answer", "bias")
)
_LAST_ADDRESS = (1 << 64) - 1
_questions = itertools.count(1)
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_POSITION = R8  # after a search: bytes into the padded table


def check_mapping(glob: str) -> None:
    """Refuses what the kernel side cannot match."""
    items_of(glob)
    if glob not in SPECIAL_MAPPINGS and re.fullmatch(r"\[[^]]*\]", glob):
        raise UsageError(
            f"`{printable(glob)}` cannot be recognised in the kernel\n"
            f"There, a mapping is a file or one of {', '.join(SPECIAL_MAPPINGS)}. "
            "Filter the recording with `where` for others."
        )


class Exits(NamedTuple):
    """The labels to which a condition's code jumps, one for each outcome. It never runs on past its end."""

    true: Label
    false: Label
    unknown: Label


class Regions:
    """Generates the code that tests an address against ranges, symbols or mappings."""

    def __init__(self, asm: Function, frame: Frame, locate: Callable[[tree.Symbols], SymbolRanges]) -> None:
        self._asm, self._frame, self._locate = asm, frame, locate
        self._memo: At | None = None  # of the latest look-up

    def test(self, region: tree.Region, exits: Exits) -> None:
        """Whether R0 is in the region."""
        if isinstance(region, tree.Ranges):
            self._in_bounds(region.bounds, exits)
        elif isinstance(region, tree.Symbols):
            self._in_symbols(self._locate(region), exits)
        else:
            self._in_mappings(region.glob, exits)

    def among(self, names: Iterable[bytes], exits: Exits) -> None:
        """Whether the 16 bytes in R0 and R1 are one of the names. A hash that tells them apart finds the candidate."""
        asm = self._asm
        pairs = [struct.unpack("QQ", name.ljust(2 * WORD, b"\0")) for name in names]
        if not pairs:
            asm.jump(exits.false)
            return
        for factor in itertools.count(_GOLDEN_RATIO, 2):
            by_hash = {(first + second * factor) % (1 << 64): (first, second) for first, second in pairs}
            if len(by_hash) == len(pairs):
                break
        hashes = sorted(by_hash)
        no_name = b"\xff" * 2 * WORD * ((1 << len(hashes).bit_length()) - len(hashes))
        table = self._frame.constant(no_name + b"".join(struct.pack("QQ", *by_hash[key]) for key in hashes))
        asm.set(R3, R0)
        asm.set(R4, R1)
        asm.compute("*", R1, factor)
        asm.compute("+", R0, R1)
        self._count_bounds(hashes)
        asm.load_map_address(R1, TABLE, table)
        asm.compute("<<", _POSITION, 1)
        asm.compute("+", R1, _POSITION)
        for offset, word in ((0, R3), (WORD, R4)):
            asm.load(R0, R1, offset)
            asm.jump_if(R0, "!=", word, exits.false)
        asm.jump(exits.true)

    def has(self, node: tree.Has, exits: Exits) -> None:
        asm, (read_stack, is_whole) = self._asm, self._frame.stack_routines
        with self._frame.temporary(3) as item:
            found, unsure = item + WORD, item + 2 * WORD
            body = self._try_item(node, item, found, unsure)
            self._frame.callbacks[name := ("has", len(self._frame.callbacks))] = body.code
            asm.routine(read_stack if node.sequence == "stack" else "read_branch_count", item, CPU)
            asm.jump_if(R0, "==", 0, exits.unknown)
            if node.sequence == "stack":
                self._begin_search(node.region)
            asm.store(CPU, found, 0)
            asm.store(CPU, unsure, 0)
            asm.load(R1, CPU, item)
            asm.load_function(R2, name)
            asm.address(R3, FP, BASES)
            asm.set(R4, 0)
            asm.call_helper(_BPF_LOOP)
            for flag, label in ((found, exits.true), (unsure, exits.unknown)):
                asm.load(R0, CPU, flag)
                asm.jump_if(R0, "!=", 0, label)
        if node.sequence == "stack":
            asm.routine(is_whole, CPU)
            asm.jump_if(R0, "==", 0, exits.unknown)
        asm.jump(exits.false)

    def _try_item(self, node: tree.Has, item: At, found: int, unsure: int) -> Function:
        """bpf_loop's callback, which takes an index and a pointer to the context and the CPU's struct."""
        asm, exits = Function({}), Exits(Label(), Label(), Label())
        asm.load_bases(R2, 0)
        following, stop = Label(), Label()
        if node.sequence == "stack":
            asm.routine("next_frame", item, CPU)
            asm.jump_if(R0, "==", lib.PPB_FOUND_END, stop)
        else:
            asm.set(R0, R1)
            asm.routine(f"read_{node.sequence.replace('.', '_')}", item, R0, CPU)
        asm.jump_if(R0, "==", 0, following)
        asm.load(R0, CPU, item)
        inner = Regions(asm, self._frame, self._locate)
        inner.test(node.region, exits)
        asm.place(exits.false)
        if node.sequence == "stack":
            inner._pass_over_mapping(node.region)
        asm.jump(following)
        asm.place(exits.true)
        asm.store(CPU, found, 1)
        asm.place(stop)
        asm.leave(1)
        asm.place(exits.unknown)
        asm.store(CPU, unsure, 1)
        asm.place(following)
        asm.leave(0)
        return asm

    def _begin_search(self, region: tree.Region) -> None:
        """Fixed addresses can only match between their bounds, and no mapping holds an address of the kernel."""
        bounds = region.bounds if isinstance(region, tree.Ranges) else None
        if isinstance(region, tree.Symbols) and not self._locate(region).files:
            bounds = self._locate(region).kernel_bounds
        search = {
            "next": 0,
            "highest": _LAST_ADDRESS >> 1,
            "start": 0,
            "size": 0,
            "but_size": 0,
        }
        if bounds is not None:
            low, high = (bounds[0], _LAST_ADDRESS if len(bounds) % 2 else bounds[-1]) if bounds else (0, 0)
            search |= {"highest": high, "size": low}
        for member, value in search.items():
            self._asm.set(R0, value)
            self._asm.store(CPU, offset_of("search", member), R0)

    def _pass_over_mapping(self, region: tree.Region) -> None:
        """After a frame that did not match, others in its mapping cannot, unless they lie among the symbols."""
        asm, memo = self._asm, self._memo
        if memo is None:
            return
        asm.load(R0, CPU, memo + _START)
        asm.load(R1, CPU, memo + _END)
        asm.jump_if(R0, ">=", R1, unmapped := Label())
        asm.compute("+", R0, 1)
        asm.compute("-", R1, R0)
        asm.store(CPU, offset_of("search", "start"), R0)
        asm.store(CPU, offset_of("search", "size"), R1)
        if isinstance(region, tree.Symbols):
            offsets = [bound % (1 << FILE_SHIFT) for bound in self._locate(region).bounds]
            asm.set(R0, min(offsets))
            asm.load(R1, CPU, memo + _BIAS)
            asm.compute("-", R0, R1)
            asm.store(CPU, offset_of("search", "but_start"), R0)
            asm.set(R0, max(offsets) - min(offsets) + 1)
            asm.store(CPU, offset_of("search", "but_size"), R0)
        asm.place(unmapped)

    def _in_bounds(self, bounds: Sequence[int], exits: Exits) -> None:
        sides = (exits.false, exits.true)
        if len(bounds) > _FEW_BOUNDS:
            self._count_bounds(bounds)
            self._asm.compute("&", R0, 1)
            self._asm.jump_if(R0, "!=", 0, exits.true)
            self._asm.jump(exits.false)
            return
        for passed, bound in enumerate(bounds):
            self._asm.jump_if(R0, "<", bound, sides[passed % 2])
        self._asm.jump(sides[len(bounds) % 2])

    def _count_bounds(self, bounds: Sequence[int]) -> None:
        """R0 becomes the number of bounds at or below it, by a binary search with no branches.

        With branches the verifier would follow every path, of which there is one for each bound.
        """
        asm, levels = self._asm, len(bounds).bit_length()
        padding = (1 << levels) - 1 - len(bounds)
        table, position = R9, _POSITION
        asm.load_map_address(
            table, TABLE, self._frame.constant(bytes(WORD * padding) + array.array("Q", bounds))
        )
        asm.set(position, 0)
        for level in reversed(range(levels)):
            asm.address(R1, table, WORD * ((1 << level) - 1))
            asm.compute("+", R1, position)
            asm.load(R1, R1, 0)
            # a < b is the top bit of a ^ ((a ^ b) | ((a - b) ^ a)).
            asm.set(R2, R0)
            asm.compute("-", R2, R1)
            asm.compute("^", R2, R0)
            asm.compute("^", R1, R0)
            asm.compute("|", R1, R2)
            asm.compute("^", R1, R0)
            asm.compute("^", R1, -1)
            asm.compute(">>", R1, 63)
            asm.compute("<<", R1, level + 3)
            asm.compute("+", position, R1)
        asm.set(R0, position)
        asm.compute(">>", R0, 3)
        asm.compute("-", R0, padding)

    def _in_symbols(self, found: SymbolRanges, exits: Exits) -> None:
        asm = self._asm
        if not found.files:
            self._in_bounds(found.kernel_bounds, exits)
            return
        memo = self._look_up(exits, "locate_file", lambda: asm.set(R5, found.bss))
        asm.load(R1, CPU, memo + _ANSWER)
        asm.load(R2, CPU, memo + _BIAS)
        asm.compute("+", R0, R2)
        identified = Label()
        for identity in found.files:
            asm.jump_if(R1, "==", identity, identified)
            asm.compute("+", R0, 1 << FILE_SHIFT)
        asm.jump(exits.false)
        asm.place(identified)
        self._in_bounds(found.bounds, exits)

    def _in_mappings(self, glob: str, exits: Exits) -> None:
        asm = self._asm
        if glob in SPECIAL_MAPPINGS:
            routine, arguments = "in_special", [partial(asm.set, R5, SPECIAL_MAPPINGS[glob])]
        else:
            patterns = [self._frame.constant(automaton(spelling)) for spelling in spellings(glob)]
            routine, arguments = "in_file", [partial(asm.load_map_address, R5, TABLE, p) for p in patterns]
        for argument in arguments:
            asm.load(R1, CPU, self._look_up(exits, routine, argument) + _ANSWER)
            asm.jump_if(R1, "!=", 0, exits.true)
        asm.jump(exits.false)

    def _look_up(self, exits: Exits, routine: str, set_region: Callable[[], None]) -> At:
        """Asks a routine about the address in R0, unless a memo already has the answer.

        `set_region` puts the routine's first argument into R5. Returns the place of that memo, and leaves R0 as it was.
        """
        asm, known, question = self._asm, Label(), next(_questions)
        memo = self._memo = At(offset_of("memos") + question % lib.PPB_MEMOS * ffi.sizeof("struct ppb_memo"))
        with self._frame.temporary() as address:
            asm.store(CPU, address, R0)
            asm.routine("recall", memo, R0, question)
            asm.jump_if(R0, "!=", 0, known)
            asm.load(R0, CPU, address)
            set_region()
            asm.routine(routine, memo, R0, CPU, first=R5)
            asm.jump_if(R0, "==", 0, exits.unknown)
            asm.place(known)
            asm.load(R0, CPU, address)
        return memo
