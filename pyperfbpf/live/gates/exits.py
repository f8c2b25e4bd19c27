"""The instructions at which a thread can leave a function.

A return probe would replace the return address, which breaks exceptions and unwinding. So we probe the code
itself. The probe closes the gate only if the stack is back where it was at the entry, which makes an extra
one harmless, as long as it is on the first byte of an instruction.
"""

from __future__ import annotations

from collections.abc import Iterable

from pyperfbpf.live.gates.machine_code import Flow, MachineCode

# Each probe takes a descriptor and time to remove. Past these, each sample's check of the stack stands in.
_MOST_PARTS = 32
_MOST_CALLERS = 32
_LANDING_DISTANCE = 8  # instructions from setting the stack pointer to the jump

# Functions that leave through other functions' frames: those of glibc and musl, and those of libgcc.
JUMPERS = ("longjmp", "siglongjmp", "__longjmp_chk")
UNWINDERS = ("_Unwind_RaiseException", "_Unwind_Resume", "_Unwind_Resume_or_Rethrow", "_Unwind_ForcedUnwind")
CATCHER = "__cxa_begin_catch"  # called at the catcher's depth, whichever unwinder led there


def exits(code: MachineCode, function: range) -> set[int]:
    """The returns of a function, of its split-off parts and of the functions that it ends by jumping to."""
    found: set[int] = set()
    parts = [function]
    complete = True
    for part in parts:
        for address, _, flow, target in code.instructions(part):
            if flow is Flow.RETURN:
                found.add(address)
            elif flow in (Flow.JUMP, Flow.BRANCH) and target is not None:
                if any(target in known for known in parts):
                    continue
                if len(parts) < _MOST_PARTS and not code.is_stub(target) and (extent := code.extent(target)):
                    parts.append(extent)
                    continue
            elif flow not in (Flow.INDIRECT, Flow.UNKNOWN):
                continue
            if flow is not Flow.RETURN:
                complete = False
                # arm64 keeps no return address at a known place in the stack, so nothing could close later.
                if not code.is_x86 and flow is not Flow.BRANCH:
                    found.add(address)
    if code.is_x86 and not complete:
        found |= _return_sites(code, function.start)
    return found


def _return_sites(code: MachineCode, function: int) -> set[int]:
    """The instructions after the direct calls of a function."""
    callers = {extent for call in code.x86_callers({function}) if (extent := code.extent(call))}
    sites = {
        address + size
        for caller in (callers if len(callers) <= _MOST_CALLERS else ())
        for address, size, flow, target in code.instructions(caller)
        if flow is Flow.CALL and target == function and address + size in caller
    }
    return sites if len(sites) <= _MOST_CALLERS else set()


def landings(code: MachineCode, functions: Iterable[int], depth: int = 0) -> set[int]:
    """The jumps with which these functions, or what they call down to `depth`, resume an older frame."""
    found: set[int] = set()
    for extent in {code.extent(function) for function in functions}:
        callees, here = set(), set()
        since = _LANDING_DISTANCE
        for address, _, flow, target in code.instructions(extent) if extent else ():
            since = 0 if flow is Flow.SET_STACK else since + 1
            if flow in (Flow.RETURN, Flow.INDIRECT, Flow.SWITCH) and since < _LANDING_DISTANCE:
                here.add(address)
            elif flow in (Flow.CALL, Flow.JUMP) and target is not None:
                callees.add(target)
        found |= here or (landings(code, callees, depth - 1) if depth else set())
    return found
