"""Rewrites routines so that they work on a thread that an iterator visits, instead of on the current thread.

A thread that is asleep runs no program, so its stack and labels must be read from outside. The routines that
read them ask helpers for "the current task" and "its memory". We give every function one hidden argument, the
visited task, and replace those helpers with ones that take it. So each walker is written only once.

A function keeps the task in the top word of its stack, and its own frame moves down to make room. An ordinary
call passes the task in R5. A callback of bpf_loop gets a pointer to a pair: its own argument, and the task.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from pyperfbpf.filters.kernel.assembler import (
    CALL,
    EXIT,
    FP,
    INSTRUCTION,
    LOAD_WIDE,
    PSEUDO_CALL,
    PSEUDO_FUNCTION,
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    Assembler,
    Code,
    Label,
    Register,
    too_complex,
)

_TASK, _PAIR = -8, -16  # offsets from FP
_TASK_IN_CONTEXT = 8  # of struct bpf_iter__task
_MOVE = 0xBF
_LOADS, _STORES, _JUMPS = (1,), (2, 3), (5, 6)  # classes of opcode

# The numbers of helpers.
_GET_CURRENT_TASK = (35, 158)
_OUR_VERSIONS = {14: "get_pid_tgid", 15: "get_uid_gid", 16: "get_comm"}
_PERF_EVENT_OUTPUT, _GET_STACK, _PROBE_READ_USER = 25, 67, 112
_RINGBUF_OUTPUT, _LOOP, _COPY_FROM_USER_TASK = 130, 181, 191


def visiting(main: Code, functions: Mapping[Hashable, Code]) -> tuple[Code, dict[Hashable, Code]]:
    """Returns the main function of a task iterator, and the rewritten functions that it reaches.

    An iterator cannot write to a perf event, so the caller must put a ring buffer in place of each such map.
    """
    rewritten: dict[Hashable, Code] = {}
    pending = [first := _rewrite(main, _begin_main())]
    for code in pending:
        for index, name in code.references.items():
            if name in functions and name not in rewritten:
                opcode, registers, _, _ = INSTRUCTION.unpack_from(code.instructions, index * INSTRUCTION.size)
                is_callback = (opcode, registers >> 4) == (LOAD_WIDE, PSEUDO_FUNCTION)
                rewritten[name] = _rewrite(functions[name], _begin_function(is_callback))
                pending.append(rewritten[name])
    return first, rewritten


def _begin_main() -> Assembler:
    asm, has_task = Assembler(), Label()
    asm.load(R5, R1, _TASK_IN_CONTEXT)
    asm.jump_if(R5, "!=", 0, has_task)
    asm.leave(0)
    asm.place(has_task)
    asm.store(FP, _TASK, R5)
    return asm


def _begin_function(is_callback: bool) -> Assembler:
    asm = Assembler()
    if is_callback:
        asm.load(R5, R2, _TASK - _PAIR)
        asm.load(R2, R2, 0)
    asm.store(FP, _TASK, R5)
    return asm


def _rewrite(code: Code, asm: Assembler) -> Code:
    moved_to, jumps = [], []
    for index, (opcode, registers, offset, immediate) in enumerate(
        INSTRUCTION.iter_unpack(code.instructions)
    ):
        moved_to.append(len(asm.code))
        kind, destination, source = opcode & 7, registers & 15, registers >> 4
        if opcode == CALL and not source and _replace_helper(asm, immediate):
            continue
        if (opcode, source) == (CALL, PSEUDO_CALL):
            asm.load(R5, FP, _TASK)
        elif kind in _JUMPS and opcode not in (CALL, EXIT):
            jumps.append((len(asm.code), index + 1 + offset))
        elif (kind in _LOADS and source == FP.value) or (kind in _STORES and destination == FP.value):
            offset += _PAIR
        if index in code.references:
            asm.code.references[len(asm.code)] = code.references[index]
        asm.code.instructions += INSTRUCTION.pack(opcode, registers, offset, immediate)
        if (opcode, source) == (_MOVE, FP.value):
            asm.compute("+", Register(destination), _PAIR)
    for at, target in jumps:
        opcode, registers, _, immediate = INSTRUCTION.unpack_from(
            asm.code.instructions, at * INSTRUCTION.size
        )
        if abs(distance := moved_to[target] - at - 1) >> 15:
            raise too_complex()
        INSTRUCTION.pack_into(
            asm.code.instructions, at * INSTRUCTION.size, opcode, registers, distance, immediate
        )
    return asm.code


def _replace_helper(asm: Assembler, helper: int) -> bool:
    """Emits what stands for a call to a helper. The result is False if the call can stay as it is."""
    if helper in _GET_CURRENT_TASK:
        asm.load(R0, FP, _TASK)
    elif helper in _OUR_VERSIONS:
        asm.load(R5, FP, _TASK)
        asm.call(_OUR_VERSIONS[helper])
    elif helper == _PROBE_READ_USER:
        asm.load(R4, FP, _TASK)
        asm.set(R5, 0)
        asm.call_helper(_COPY_FROM_USER_TASK)
    elif helper == _PERF_EVENT_OUTPUT:
        for register, value in ((R1, R2), (R2, R4), (R3, R5)):
            asm.set(register, value)
        asm.set(R4, 0)
        asm.call_helper(_RINGBUF_OUTPUT)
    elif helper == _GET_STACK:
        asm.set(R0, -1)
    elif helper == _LOOP:
        asm.store(FP, _PAIR, R3)
        asm.address(R3, FP, _PAIR)
        asm.call_helper(_LOOP)
    else:
        return False
    return True
