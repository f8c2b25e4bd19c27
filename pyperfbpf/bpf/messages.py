"""Passes libbpf's messages to `logging`, and turns the failures of libbpf and the kernel into errors."""

from __future__ import annotations

import errno
import os
import re
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from pyperfbpf._native import ffi, lib
from pyperfbpf.errors import BpfError, Error, PrivilegeError, UnsupportedError, printable
from pyperfbpf.privileges import (
    CAP_BPF,
    CAP_PERFMON,
    forbids_reading_the_kernel,
    out_of_descriptors,
    refusal_advice,
)

if TYPE_CHECKING:
    from logging import Logger

_LEVELS = _WARNING, _INFO, _DEBUG = 30, 20, 10  # logging's, by enum libbpf_print_level
_PIECE = struct.Struct("II")
_VERIFIER_LOG = re.compile(r"prog '(.*?)': -- BEGIN PROG LOAD LOG --\n(.*)-- END PROG LOAD LOG --", re.S)
_MISSING_KFUNC = re.compile(r"extern \(func ksym\) '(.*?)': not found")
_MISSING_TARGET = re.compile(r"prog '(.*?)': failed to find kernel BTF type ID of '(.*?)'")
_REFUSED_PROGRAM = re.compile(r"prog '(.*?)': BPF program load failed")
_NO_KERNEL_READS = re.compile(r"(?:unknown func|cannot use helper) bpf_probe_read(?:_kernel)?(?:_str)?#")
_TRACED = re.compile(r"\d+: \([0-9a-f]{2}\) ")
_MOST_LINES_SHOWN = 80
_LINES_SHOWN = 8


def take_pieces(pieces: Any) -> list[tuple[int, bytes]]:
    """Empties a `struct ppb_pieces` into (tag, bytes) pairs."""
    data = ffi.unpack(pieces.data, pieces.size) if pieces.size else b""
    lib.free(pieces.data)
    pieces.data, pieces.size, pieces.capacity = ffi.NULL, 0, 0
    found, position = [], 0
    while position < len(data):
        length, tag = _PIECE.unpack_from(data, position)
        position += _PIECE.size + length
        found.append((tag, data[position - length : position]))
    return found


@cache
def _logger() -> Logger:
    import logging

    logger = logging.getLogger("pyperfbpf.libbpf")
    logger.addHandler(logging.NullHandler())  # or logging would print libbpf's warnings to stderr
    return logger


@contextmanager
def libbpf_messages() -> Iterator[list[str]]:
    """Logs what libbpf says inside the block. Afterwards the list holds its warnings."""
    warnings: list[str] = []
    pieces = ffi.new("struct ppb_pieces *")
    # A program that has not imported logging is not listening, and importing it is slow.
    logger = _logger() if "logging" in sys.modules else None
    lib.ppb_messages_begin(pieces, bool(logger and logger.isEnabledFor(_DEBUG)))
    try:
        yield warnings
    finally:
        lib.ppb_messages_end()
        for level, message in take_pieces(pieces):
            text = message.decode(errors="backslashreplace").removeprefix("libbpf: ").rstrip()
            # A ring buffer that declares its records' type always needs that second try.
            severity = _DEBUG if text.endswith("Retrying without BTF.") else _LEVELS[level]
            if logger:
                logger.log(severity, "%s", text)
            if severity == _WARNING:
                warnings.append(text)


def failure(action: str, code: int, warnings: Sequence[str] = ()) -> Error:
    """The error for a call that failed with errno `code`. `action` completes "cannot ..."."""
    if code in (errno.EMFILE, errno.ENFILE):  # which can strike after the verifier has passed a program
        return out_of_descriptors(code)
    for warning in warnings:
        if (found := _VERIFIER_LOG.search(warning)) and found[2].strip():
            return refusal(found[1], found[2])
        if found := _MISSING_KFUNC.search(warning):
            since = ", which came with Linux 6.2" if found[1] == "bpf_cast_to_kern_ctx" else ""
            return UnsupportedError(
                f"cannot {action}: this kernel has no kfunc `{printable(found[1])}`{since}. Use a kernel that "
                "has it, or declare it __weak and call it only where it exists, as pyperfbpf.h does."
            )
        if found := _MISSING_TARGET.search(warning):
            return BpfError(
                f"cannot {action}: this kernel has no function or tracepoint `{printable(found[2])}`, which the "
                f"SEC() of `{printable(found[1])}` names. It may have been inlined or renamed."
            )
    if code == errno.EPERM:
        advice = refusal_advice(
            "Run as root, or with both CAP_BPF and CAP_PERFMON; a container's seccomp profile must allow the "
            "bpf system call too.",
            CAP_BPF,
            CAP_PERFMON,
        )
        refused = (found[1] for warning in warnings if (found := _REFUSED_PROGRAM.match(warning)))
        what = next((f"the program `{printable(name)}` is " for name in refused), "")
        return PrivilegeError(f"cannot {action}: {what}not permitted. {advice}")
    # libbpf has error numbers of its own, from 4000 up, and the kernel leaks a few above 512.
    reason = f": {os.strerror(code)}" if code in errno.errorcode else f" (error {code})"
    lines = "\n".join(warnings).splitlines()
    return BpfError(f"cannot {action}{reason}{_indented(lines[-_LINES_SHOWN:])}", "\n".join(warnings))


def refusal(program: str, log: str) -> Error:
    """Makes the error for a program that the verifier refused, with the last line of C that it reached."""
    if _NO_KERNEL_READS.search(log) and forbids_reading_the_kernel():
        return PrivilegeError(
            "this kernel does not let BPF read its memory, as under lockdown=confidentiality, and this needs "
            "that. Boot with lockdown=integrity, which Secure Boot allows. Recordings still load."
        )
    lines = log.strip().splitlines()
    source = next((line[2:].strip() for line in reversed(lines) if line.startswith("; ")), None)
    place = f" at{_indented([source])}\nIts" if source else ". Its"
    # The reason follows the last instruction that was traced. Newer kernels then explain it at length.
    traced = max((index for index, line in enumerate(lines) if _TRACED.match(line)), default=len(lines))
    shown = lines[max(min(traced, len(lines) - _LINES_SHOWN), 0) :][-_MOST_LINES_SHOWN:]
    return BpfError(
        f"the kernel's verifier refused `{printable(program)}`{place} log ends "
        f"(BpfError.log has all of it):{_indented(shown)}",
        log,
    )


def _indented(lines: Sequence[str]) -> str:
    return "".join(f"\n    {printable(line.expandtabs(4))}" for line in lines)
