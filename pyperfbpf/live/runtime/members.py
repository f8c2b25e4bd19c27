"""Which processes and threads are the target's, for events that fire on the whole machine."""

from __future__ import annotations

import struct
from contextlib import ExitStack, closing, suppress
from functools import partial

from pyperfbpf._native import lib
from pyperfbpf.bpf.iterators import iterate
from pyperfbpf.bpf.raw import MMAPABLE, MapType, RawMap, run_program
from pyperfbpf.bpf.template import Instance
from pyperfbpf.errors import Error
from pyperfbpf.live.system import own_threads, probes
from pyperfbpf.live.system.forks import here_only
from pyperfbpf.perf.decode_sideband import text
from pyperfbpf.perf.sideband import Comm

_IDS_IN_AN_ENTRY = 8
_THREAD_NAME = struct.Struct("I16s")  # struct ppb_thread_name


class Members:
    """The table of csrc/members.h, and the BPF programs that keep it current through forks and execs.

    All of a Profiler's samplers share one. What it opens is closed by `stack`.
    """

    def __init__(self, stack: ExitStack) -> None:
        entries = lib.PPB_IDS // _IDS_IN_AN_ENTRY
        raw = RawMap(MapType.ARRAY, "ppb_members", 4, _IDS_IN_AN_ENTRY, entries, MMAPABLE)
        #: For an object that includes csrc/bpf/members.h.
        self.maps = {"members": stack.enter_context(closing(raw))}
        self.table = memoryview(raw.memory())
        stack.callback(delattr, self, "table")
        own = stack.enter_context(ExitStack())
        # Loading takes a while, so it goes on beside that of the dispatchers. It must end before anyone is admitted.
        self._await_follower = own_threads.begin("ppb-members", partial(_load_follower, own, raw))
        stack.callback(here_only(self._finish_loading))

    def admit_process(self, pid: int, *, children: bool) -> None:
        """With `children` it stays through an exec, and so do those that it forks. Without, an exec ends it."""
        self._await_follower()
        lasting = lib.PPB_MEMBER_HEREDITARY if children else lib.PPB_MEMBER_UNTIL_EXEC
        self.table[pid] |= lib.PPB_MEMBER_PROCESS | lib.PPB_MEMBER_DESCRIBED | lasting

    def admit_at_exec(self, pid: int) -> None:
        self._await_follower()
        self.table[pid] = lib.PPB_MEMBER_FROM_EXEC | lib.PPB_MEMBER_DESCRIBED | lib.PPB_MEMBER_HEREDITARY

    def admit_thread(self, pid: int, tid: int) -> None:
        self._await_follower()
        self.table[pid] |= lib.PPB_MEMBER_DESCRIBED
        self.table[tid] |= lib.PPB_MEMBER_THREAD

    def dismiss(self, pid: int) -> None:
        self.table[pid] = 0

    def thread_names(self, pid: int) -> list[Comm]:
        """For thousands of threads, this is far quicker than a file in /proc for each."""
        follower = self._await_follower()
        follower.globals["listed_pid"] = pid
        listed = iterate(follower.program("ppb_list_threads"))
        return [Comm(0, pid, tid, text(name)) for tid, name in _THREAD_NAME.iter_unpack(listed)]

    def _finish_loading(self) -> None:
        with suppress(Error):  # Whoever needed the follower has been told.
            self._await_follower()


def _load_follower(stack: ExitStack, table: RawMap) -> Instance:
    follower = Instance(stack, probes.OBJECTS / "follow.bpf.o", maps={"members": table})
    run_program(follower.program("ppb_note_namespace"))
    for name in ("ppb_born", "ppb_executed"):
        follower.attach(name)
    return follower
