"""Loaded programs, and the links that attach them."""

from __future__ import annotations

import errno
import os
import re
import struct
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.encode import encode
from pyperfbpf.bpf.handle import Handle, descriptor
from pyperfbpf.bpf.messages import failure, libbpf_messages
from pyperfbpf.bpf.raw import options
from pyperfbpf.bpf.refusals import no_such_place
from pyperfbpf.bpf.shapes import unsigned
from pyperfbpf.errors import BpfError, PrivilegeError, TargetError, UsageError, printable
from pyperfbpf.privileges import CAP_SYS_ADMIN, refusal_advice

_CALL_HELPER, _OUTPUT_HELPERS = 0x85, (25, 111, 121)


class Owner(Protocol):
    """What a program needs of its BpfObject. A program refers to that object, and so keeps it loaded."""

    _handle: Handle[Any]
    _links: set[Handle[Any]]

    @property
    def maps(self) -> Mapping[str, Any]: ...


class _HasFileno(Protocol):
    def fileno(self) -> int: ...


class Link:
    """Keeps a program attached until it, or the program's object, is closed."""

    def __init__(self, handle: Handle[Any], owner: Owner) -> None:
        self._handle = handle
        self._object = owner
        owner._links.add(handle)

    def close(self) -> None:
        self._handle.close()
        self._object._links.discard(self._handle)

    def __enter__(self) -> Link:
        self._handle.check()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Program:
    """A loaded BPF program: one function of a BpfObject that has a SEC(). It runs once it is attached."""

    def __init__(self, pointer: Any, owner: Owner) -> None:
        self._pointer = pointer  # valid only while the owner's handle is lent
        self._object = owner
        self.name: str = os.fsdecode(ffi.string(lib.bpf_program__name(pointer)))
        self.section: str = os.fsdecode(ffi.string(lib.bpf_program__section_name(pointer)))
        self._is_perf_event: bool = lib.bpf_program__type(pointer) == lib.BPF_PROG_TYPE_PERF_EVENT
        self._what = f"program `{printable(self.name)}`"

    def fileno(self) -> int:
        with self._object._handle:
            fd: int = lib.bpf_program__fd(self._pointer)
        if fd < 0:
            raise UsageError(f"{self._what} was not loaded. Name it in BpfObject(..., programs=[...]).")
        return fd

    def attach(
        self,
        binary: str | os.PathLike[str] | None = None,
        function: str | None = None,
        *,
        offset: int = 0,
        pid: int | None = None,
        cookie: int = 0,
    ) -> Link:
        """Attaches where the section says; or a uprobe to `binary`, in one process or in all.

        `offset` counts from the start of `function`, or of the file if there is none. For a program in
        SEC("usdt"), `function` is the static probe, as "provider:name".
        """
        if self._is_perf_event:
            raise UsageError(
                f"{self._what} runs on perf samples. Give it to Profiler(program=...), "
                "or call attach_perf_event(fd)."
            )
        if binary is not None:
            return self._attach_uprobe(os.fsdecode(binary), function, offset, pid, cookie)
        if (function, offset, pid, cookie) != (None, 0, None, 0):
            raise UsageError("function, offset, pid and cookie place a uprobe: name its binary too.")
        return self._link(f"to `{printable(self.section)}`", lambda: lib.bpf_program__attach(self._pointer))

    def attach_perf_event(self, fd: int | _HasFileno) -> Link:
        """Attaches to a perf event that you opened. Enabling and closing it stay with you."""
        number = fd.fileno() if hasattr(fd, "fileno") else fd
        if not isinstance(number, int) or not _is_perf_event(number):
            raise UsageError(f"{fd!r} is not an open descriptor from perf_event_open.")
        with self._object._handle:
            link = lib.bpf_link_create(self.fileno(), number, lib.BPF_PERF_EVENT, ffi.NULL)
            if link >= 0:
                return Link(descriptor(link, f"the link of {self._what}"), self._object)
        reason = {
            errno.EEXIST: "it has a program already. Close that one's link first",
            errno.EINVAL: 'a sampling event takes SEC("perf_event") programs only, and a tracepoint or probe '
            f"only those of its own kind; this one is in `{printable(self.section)}`",
            errno.EPROTO: "a program that reads stacks on a precise event needs PERF_SAMPLE_CALLCHAIN in "
            "sample_type, and neither exclude_callchain bit",
        }.get(-link)
        action = f"attach {self._what} to perf event {number}"
        raise BpfError(f"cannot {action}: {reason}.") if reason else failure(action, -link)

    def __repr__(self) -> str:
        return f"<{self._what} in {printable(self.section)}>"

    def _instructions(self) -> bytes:
        """Returns the code as the kernel got it: relocated, and followed by the functions that it calls."""
        with self._object._handle:
            start = ffi.cast("char *", lib.bpf_program__insns(self._pointer))
            return bytes(ffi.unpack(start, 8 * lib.bpf_program__insn_cnt(self._pointer)))

    def _sends_perf_records(self) -> bool:
        """Says whether it was loaded, and calls bpf_perf_event_output or one of its twins for packets."""
        calls = (
            struct.iter_unpack("<H2xi", self._instructions())
            if lib.bpf_program__autoload(self._pointer)
            else ()
        )
        return any(opcode == _CALL_HELPER and helper in _OUTPUT_HELPERS for opcode, helper in calls)

    def _attach_uprobe(
        self, binary: str, function: str | None, offset: int, pid: int | None, cookie: int
    ) -> Link:
        kind = self.section.partition("/")[0].removesuffix(".s")
        if kind not in ("uprobe", "uretprobe", "usdt"):
            raise UsageError(
                f'{self._what} is not in SEC("uprobe"), SEC("uretprobe") or SEC("usdt"), so it takes no binary.'
            )
        if kind == "usdt" and (offset or not re.fullmatch("[^:]+:[^:]+", function or "")):
            raise UsageError('a static probe is named "provider:name", and takes no offset.')
        if function is None and not offset:
            raise UsageError("say where in the binary: give a function, or an offset in the file.")
        encode(unsigned(8), offset, "`offset`")
        encode(unsigned(8), cookie, "`cookie`")
        if pid is not None and not (isinstance(pid, int) and os.path.exists(f"/proc/{pid or 'self'}")):
            raise TargetError(f"there is no process {pid!r}. Leave pid out to probe every process.")
        # libbpf searches PATH, or the library folders, for a name without a slash.
        path = os.fsencode(os.path.abspath(binary) if os.path.isfile(binary) else binary)
        place, process = printable(f"to `{function or hex(offset)}` in {binary}"), -1 if pid is None else pid
        if kind == "usdt":
            probe, usdt = (
                os.fsencode(function or "").split(b":"),
                options("bpf_usdt_opts", usdt_cookie=cookie),
            )
            return self._link(
                place, lambda: lib.bpf_program__attach_usdt(self._pointer, process, path, *probe, usdt)
            )
        name = ffi.NULL if function is None else ffi.new("char[]", os.fsencode(function))
        settings = options("bpf_uprobe_opts", bpf_cookie=cookie, retprobe=kind == "uretprobe", func_name=name)
        return self._link(
            place,
            lambda: lib.bpf_program__attach_uprobe_opts(self._pointer, process, path, offset, settings),
        )

    def _link(self, place: str, attach: Callable[[], Any]) -> Link:
        with self._object._handle:
            self.fileno()
            with libbpf_messages() as warnings:
                link, code = attach(), ffi.errno
            if link:
                return Link(Handle(link, _destroy, f"the link of {self._what}"), self._object)
        action = f"attach {self._what} {place}"
        if code in (errno.EACCES, errno.EPERM):
            cure = (
                "Run as root: uprobes need CAP_SYS_ADMIN, and tracepoints need to read /sys/kernel/tracing."
            )
            advice = cure if os.geteuid() else refusal_advice("It needs CAP_SYS_ADMIN.", CAP_SYS_ADMIN)
            raise PrivilegeError(f"cannot {action}: not permitted. {advice}")
        if code in (errno.ENOENT, errno.ESRCH) and (error := no_such_place(action, self.section, warnings)):
            raise error
        if code == errno.EOPNOTSUPP and not warnings:
            raise UsageError(
                f'cannot {action}: the section names no place. Write one, as in SEC("raw_tp/sys_enter"), '
                "or call attach(binary, function) for a uprobe."
            )
        raise failure(action, code, warnings)


def _destroy(link: Any) -> None:
    lib.bpf_link__destroy(link)


def _is_perf_event(fd: int) -> bool:
    try:
        return os.readlink(f"/proc/self/fd/{fd}") == "anon_inode:[perf_event]"
    except FileNotFoundError:
        return False
