"""Generates the calls to the routines of csrc/bpf/python/labels.h."""

from __future__ import annotations

from pyperfbpf import labels
from pyperfbpf.filters import tree
from pyperfbpf.filters.kernel.assembler import R0, Label
from pyperfbpf.filters.kernel.frame import CPU, At, Frame, Function

_FOUND = "the thread's labels are in the slot"


def is_label(node: tree.Node | None) -> bool:
    return isinstance(node, tree.Read) and node.name.startswith(labels.PREFIX)


def find(asm: Function, frame: Frame) -> None:
    """Has the thread's labels put in the slot, unless every path to here has done that."""
    frame.reads_python = True
    if not asm.knows(_FOUND):
        asm.routine("find_labels", CPU)
        asm.know(_FOUND)


def read(asm: Function, frame: Frame, field: str, out: At) -> None:
    """Puts the id of a label's value in `out`, and leaves in R0 whether the sample has that label."""
    find(asm, frame)
    asm.routine("read_label", out, CPU, _name_id(field))


def append(asm: Function, field: str, *, as_key: bool) -> None:
    """After `find`, adds a label's text to the payload. R0 has the payload's size, before and after."""
    asm.routine("append_label_key" if as_key else "append_label", CPU, R0, _name_id(field))


def jump_if_inside(asm: Function, frame: Frame, gate: int, inside: Label) -> None:
    """A task gate is open in a context that has an entry under the gate's id."""
    find(asm, frame)
    with frame.temporary() as depth:
        asm.routine("read_label", depth, CPU, gate)
    asm.jump_if(R0, "!=", 0, inside)


def _name_id(field: str) -> int:
    return labels.name_id(field.removeprefix(labels.PREFIX))
