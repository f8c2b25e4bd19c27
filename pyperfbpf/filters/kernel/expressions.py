"""Code for values and conditions. A field is read only when a term needs it, and only once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import nullcontext

from pyperfbpf.fields.table import FIELDS
from pyperfbpf.filters import tree
from pyperfbpf.filters.kernel import labels, python
from pyperfbpf.filters.kernel.assembler import R0, R1, R2, Label, Register
from pyperfbpf.filters.kernel.frame import CONTEXT, CPU, WORD, At, Frame, Function
from pyperfbpf.filters.kernel.regions import Exits, Regions
from pyperfbpf.filters.kernel.symbol_ranges import SymbolRanges

COMM = tree.Read("comm")  # two words

_Source = tree.Read | tree.Load
# The state of a remembered value is 0 until it is read, and then one more than its reader returned.
_UNREAD, _MISSING = 0, 1


class Expressions:
    """Generates the code for values and conditions.

    A field that is used more than once gets a cell in the frame, where its value is remembered after the
    first read.
    """

    def __init__(
        self,
        asm: Function,
        frame: Frame,
        roots: Iterable[tree.Node],
        locate: Callable[[tree.Symbols], SymbolRanges],
    ) -> None:
        """`roots` are all that will be evaluated, so that what they share can be remembered."""
        self._asm, self._frame = asm, frame
        self._regions = Regions(asm, frame, locate)
        nodes = (COMM if isinstance(n, tree.CommIn) else n for root in roots for n in tree.walk(root))
        uses = Counter(node for node in nodes if isinstance(node, _Source))
        self._cells = {node: frame.reserve(2 + (node == COMM)) for node, count in uses.items() if count > 1}
        for cell in self._cells.values():
            asm.store(CPU, cell, _UNREAD)

    def condition(self, node: tree.Condition, exits: Exits) -> None:
        asm = self._asm
        if isinstance(node, tree.Not):
            self.condition(node.term, Exits(exits.false, exits.true, exits.unknown))
        elif isinstance(node, tree.And | tree.Or):
            self._chain(node, exits)
        elif isinstance(node, tree.Compare):
            right = self._operands(node.left, node.right, exits.unknown)
            signed = node.signed and node.op not in ("==", "!=")
            asm.jump_if(R0, "s" * signed + node.op, right, exits.true)
            asm.jump(exits.false)
        elif isinstance(node, tree.Member):
            self.value(node.value, exits.unknown)
            self._regions.test(node.region, exits)
        elif isinstance(node, tree.Has):
            self._regions.has(node, exits)
        elif isinstance(node, tree.HasPython):
            python.has(asm, self._frame, node, exits)
        else:
            self.value(COMM, exits.unknown)
            self._regions.among(node.names, exits)

    def value(self, node: tree.Value, unknown: Label) -> None:
        """Leaves the value in R0, and the second word of COMM in R1."""
        asm = self._asm
        if isinstance(node, tree.Const):
            asm.set(R0, node.value)
        elif isinstance(node, tree.Load) and (offset := self._in_context(node)):
            asm.load(R0, CONTEXT, offset, node.size)
        elif isinstance(node, _Source):
            self._source(node, unknown)
        elif isinstance(node, tree.Binary):
            self._binary(node, unknown)
        elif isinstance(node, tree.Log2):
            self.value(node.value, unknown)
            self._log2(unknown)
        elif isinstance(node, tree.Extend):
            self.value(node.value, unknown)
            asm.compute("<<", R0, 64 - node.bits)
            asm.compute("s>>", R0, 64 - node.bits)
        else:
            assert isinstance(node, tree.Truth)  # floats exist only on recordings
            self._truth(node.condition, unknown)

    def _in_context(self, node: tree.Load) -> int:
        """The offset of a tracepoint's argument that needs no helper to read it, or 0."""
        offset = node.offset.value if node.space == "raw" and isinstance(node.offset, tree.Const) else 0
        return (
            offset if WORD <= offset <= self._frame.record_size - node.size and not offset % node.size else 0
        )

    def _chain(self, node: tree.And | tree.Or, exits: Exits) -> None:
        """Generates `and` or `or`. An unknown term is only noted, since a later term may still decide the
        whole.
        """
        asm, is_and = self._asm, isinstance(node, tree.And)
        with self._frame.temporary() as doubt:
            asm.store(CPU, doubt, 0)
            for term in sorted(node.terms, key=_cost):
                following, unknown = Label(), Label()
                sides = (following, exits.false) if is_and else (exits.true, following)
                self.condition(term, Exits(*sides, unknown))
                asm.place(unknown)
                asm.store(CPU, doubt, 1)
                asm.place(following)
            asm.load(R0, CPU, doubt)
        asm.jump_if(R0, "!=", 0, exits.unknown)
        asm.jump(exits.true if is_and else exits.false)

    def _source(self, node: _Source, unknown: Label) -> None:
        asm, cell = self._asm, self._cells.get(node)
        with self._frame.temporary(2) if cell is None else nullcontext(At(cell + WORD)) as out:
            if cell is None:
                self._read(node, out)
                asm.jump_if(R0, "==", 0, unknown)
            else:
                self._remember(node, cell, out)
                asm.load(R0, CPU, cell)
                asm.jump_if(R0, "==", _MISSING, unknown)
            asm.load(R0, CPU, out)
            if node == COMM:
                asm.load(R1, CPU, out + WORD)

    def _remember(self, node: _Source, cell: At, out: At) -> None:
        asm, done = self._asm, Label()
        if asm.knows(node):
            return
        asm.load(R0, CPU, cell)
        asm.jump_if(R0, "!=", _UNREAD, done)
        self._read(node, out)
        asm.compute("+", R0, 1)
        asm.store(CPU, cell, R0)
        asm.place(done)
        asm.know(node)

    def _read(self, node: _Source, out: At) -> None:
        """Leaves in R0 whether the sample has the value."""
        asm = self._asm
        if isinstance(node, tree.Read) and labels.is_label(node):
            labels.read(asm, self._frame, node.name, out)
            return
        if isinstance(node, tree.Read):
            field = FIELDS.get(node.name)
            asm.routine(f"read_{field.reader if field else node.name}", out, field.argument if field else 0)
            return
        nowhere, done = Label(), Label()
        self.value(node.offset, nowhere)
        asm.routine(f"load_{node.space}", out, R0, node.size)
        asm.jump(done)
        asm.place(nowhere)
        asm.set(R0, 0)
        asm.place(done)

    def _operands(self, left: tree.Value, right: tree.Value, unknown: Label) -> Register | int:
        """Evaluates the left operand into R0, and returns the register or constant that holds the right one."""
        self.value(left, unknown)
        if isinstance(right, tree.Const):
            return right.value
        with self._frame.temporary() as saved:
            self._asm.store(CPU, saved, R0)
            self.value(right, unknown)
            self._asm.set(R1, R0)
            self._asm.load(R0, CPU, saved)
        return R1

    def _binary(self, node: tree.Binary, unknown: Label) -> None:
        asm, done = self._asm, Label()
        right = self._operands(node.left, node.right, unknown)
        if node.op in ("/", "%"):
            asm.set(R1, right)
            asm.jump_if(R1, "==", 0, unknown)
            right = R1
        elif node.op in ("<<", ">>"):
            asm.set(R1, right)
            asm.jump_if(R1, "<", 64, done)
            asm.set(R0, 0)
            asm.set(R1, 0)
            right = R1
        asm.place(done)
        asm.compute(node.op, R0, right)
        self._forget()

    def _log2(self, unknown: Label) -> None:
        """A binary search for the top bit, with no branches."""
        asm = self._asm
        asm.jump_if(R0, "==", 0, unknown)
        asm.set(R1, R0)
        asm.set(R0, 0)
        for power in (5, 4, 3, 2, 1, 0):
            asm.set(R2, R1)
            asm.compute(">>", R2, 1 << power)
            asm.compute("+", R2, (1 << 63) - 1)  # sets the top bit unless it was 0
            asm.compute(">>", R2, 63)
            asm.compute("<<", R2, power)
            asm.compute(">>", R1, R2)
            asm.compute("|", R0, R2)
        self._forget()

    def _truth(self, node: tree.Condition, unknown: Label) -> None:
        asm, exits, done = self._asm, Exits(Label(), Label(), unknown), Label()
        self.condition(node, exits)
        for label, number in ((exits.true, 1), (exits.false, 0)):
            asm.place(label)
            asm.set(R0, number)
            asm.jump(done)
        asm.place(done)
        self._forget()

    def _forget(self) -> None:
        """Passes R0 through memory, so that the verifier forgets what it has worked out about it.

        Otherwise the verifier follows each possible value separately, and a long filter exceeds its limits.
        """
        with self._frame.temporary() as word:
            self._asm.store(CPU, word, R0)
            self._asm.load(R0, CPU, word)


def _cost(term: tree.Condition) -> int:
    """Terms have no side effects, so the cheap ones can go first."""
    return max(map(_own_cost, tree.walk(term)))


def _own_cost(node: tree.Node) -> int:
    if isinstance(node, tree.HasPython):
        return 3
    if isinstance(node, tree.Has):
        return 3 if node.sequence == "stack" else 2
    if labels.is_label(node):
        return 2
    if isinstance(node, tree.Read):
        return node.name.startswith(("ibs.", "cgroup", "time", "value"))
    return isinstance(node, tree.Load | tree.Symbols | tree.Mappings)
