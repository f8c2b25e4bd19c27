"""The kernel's process connector: a netlink socket that reports every fork, exec, rename and exit."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyperfbpf.errors import Error, PrivilegeError, UnsupportedError
from pyperfbpf.live.system.forks import Owner
from pyperfbpf.privileges import CAP_NET_ADMIN, refusal_advice

_NETLINK_CONNECTOR = 11
_SO_RCVBUFFORCE = 33
_BUFFER_SIZE = 4 << 20


class Change(NamedTuple):
    kind: str  # "fork", "exec", "comm" or "exit"; or "overflow", when changes were dropped
    pid: int
    time: int  # CLOCK_MONOTONIC


class Connector:
    """pyroute2 makes and reads the messages. The socket is ours, since its own runs an asyncio loop, which
    cannot be inside the caller's, and waits for ever where the kernel does not answer."""

    def __init__(self) -> None:
        from pyroute2.netlink.connector import cn_proc  # type: ignore[import-untyped]

        self._owner = Owner()
        self._protocol = cn_proc
        self._marshal = cn_proc.ProcEventMarshal()
        # pyroute2 decodes a new name as UTF-8, which it need not be. The ids lie as they do after an exec.
        self._marshal.msg_map = {**self._marshal.msg_map, cn_proc.PROC_EVENT_COMM: cn_proc.proc_event_exec}
        with contextlib.ExitStack() as on_failure:
            try:
                self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_CONNECTOR)
                on_failure.enter_context(self._socket)
                self._subscribe()
            except OSError as error:
                raise _explain(error.errno) from None
            on_failure.pop_all()

    def _subscribe(self) -> None:
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_SIZE)
        with contextlib.suppress(PermissionError):  # with CAP_NET_ADMIN, net.core.rmem_max is no limit
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_SIZE)
        self._socket.bind((0, self._protocol.CN_IDX_PROC))
        token = self._send(self._protocol.PROC_CN_MCAST_LISTEN)
        # The kernel has answered by the time that the send returns, unless it ignores our namespace.
        if not any(m and not m["what"] and m["ack"] == token + 1 for m in self._messages()):
            raise _explain(None)

    def _send(self, action: int) -> int:
        token = int.from_bytes(os.urandom(4), "little") >> 1
        message = self._protocol.proc_event_control()
        message.update(idx=self._protocol.CN_IDX_PROC, val=self._protocol.CN_VAL_PROC, ack=token, len=4)
        message["action"] = action
        message["header"]["type"] = self._protocol.NLMSG_DONE
        message.encode()
        self._socket.sendto(message.data, (0, 0))
        return token

    def _messages(self) -> Iterator[Any]:
        """What has arrived, and None where the kernel dropped some."""
        while True:
            try:
                data = self._socket.recv(4096)
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                yield None
            else:
                yield from self._marshal.parse(data)

    def changes(self) -> Iterator[Change]:
        """What has happened since the last call, without waiting. An exit may be that of any one thread."""
        overflowed = False
        for message in self._messages():
            if message is None:
                overflowed = True
                continue
            kind = message.get("event", "").removeprefix("PROC_EVENT_").lower()
            if kind == "fork" and message["child_pid"] == message["child_tgid"]:
                yield Change(kind, message["child_tgid"], message["timestamp_ns"])
            elif kind in ("exec", "comm", "exit"):
                yield Change(kind, message["process_tgid"], message["timestamp_ns"])
        if overflowed:  # told last, because the kernel goes on dropping until the queue is empty
            yield Change("overflow", 0, 0)

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        with self._socket:  # before 6.6 the kernel counts a listener until it is told otherwise
            if self._owner:  # a forked child shares the subscription
                self._send(self._protocol.PROC_CN_MCAST_IGNORE)


def _explain(code: int | None) -> Error:
    start = "following processes by name needs the kernel's process connector"
    if code == errno.EPERM:
        advice = refusal_advice("Run as root.", CAP_NET_ADMIN)
        return PrivilegeError(f"{start}, and on this kernel that needs CAP_NET_ADMIN. {advice}")
    return UnsupportedError(
        f"{start}, which does not answer here. It works only in the first pid, user and network namespaces, "
        "so not in a container, and only with CONFIG_PROC_EVENTS. Run on the host, or sample a cgroup or "
        "a process id instead."
    )
