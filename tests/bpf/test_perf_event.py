"""Programs on descriptors that the test opens itself."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import signal
import struct
import threading

import pytest

import pyperfbpf as pb
from pyperfbpf.bpf.object import BpfObject
from pyperfbpf.errors import BpfError
from pyperfbpf.fields.bits import Sample
from pyperfbpf.perf import syscall
from pyperfbpf.perf.attr import Attr, Flag, Type
from tests.bpf.objects import image

pytestmark = pytest.mark.kernel

PAGE_FAULTS = 2
REMOVE_ON_EXEC, SIGTRAP = 1 << 36, 1 << 37
IOC_REFRESH = 0x2402
F_SETOWN_EX, F_OWNER_TID = 15, 0
HALF = 64


class Pages:
    """Fresh pages, of which the program rejects the first half and keeps the second."""

    def __init__(self, bpf):
        self.memory = mmap.mmap(-1, 2 * HALF * mmap.PAGESIZE, mmap.MAP_PRIVATE)
        with contextlib.suppress(OSError):  # a kernel without huge pages
            self.memory.madvise(mmap.MADV_NOHUGEPAGE)
        self.start = ctypes.addressof(ctypes.c_char.from_buffer(self.memory)) + HALF * mmap.PAGESIZE
        bpf.globals.start, bpf.globals.end = self.start, self.start + HALF * mmap.PAGESIZE

    def touch_rejected(self):
        self.touch(range(HALF))

    def touch_kept(self, count=HALF):
        self.touch(range(HALF, HALF + count))

    def touch(self, pages):
        for page in pages:
            self.memory[page * mmap.PAGESIZE] = 1


@pytest.fixture
def bpf():
    with BpfObject(image("window")) as loaded:
        yield loaded


@contextlib.contextmanager
def page_faults(flags=0):
    flags |= Flag.DISABLED | Flag.EXCLUDE_KERNEL
    attr = Attr(Type.SOFTWARE, PAGE_FAULTS, period=1, sample_type=Sample.ADDR, flags=flags)
    fd = syscall.open_event(attr, 0, -1)
    try:
        yield fd
    finally:
        os.close(fd)


@contextlib.contextmanager
def held_back(number):
    """Blocks a signal in this thread, and gives a function that takes it if it is pending."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    try:
        yield lambda: signal.sigtimedwait([number], 0.2) is not None
    finally:
        signal.sigtimedwait([number], 0)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])


def rejection_is_silent():
    return pb.features()["quiet_rejection"]


def test_the_ring_gets_exactly_what_the_program_keeps(bpf):
    pages = Pages(bpf)
    with page_faults() as fd, mmap.mmap(fd, 5 * mmap.PAGESIZE) as ring:
        with bpf.programs["window"].attach_perf_event(fd):
            assert (bpf.globals.rejected, os.read(fd, 8)) == (0, bytes(8))  # attaching does not enable
            syscall.enable(fd)
            pages.touch_rejected()
            pages.touch_kept()
            syscall.disable(fd)
        (head,) = struct.unpack_from("Q", ring, 1024)
        addresses = [address for _, address in struct.iter_unpack("QQ", ring[mmap.PAGESIZE :][:head])]
        assert addresses == [pages.start + page * mmap.PAGESIZE for page in range(HALF)]
        assert bpf.globals.kept + bpf.globals.rejected == int.from_bytes(os.read(fd, 8), "little")


def test_one_program_at_a_time(bpf):
    program = bpf.programs["window"]
    with page_faults() as fd:
        with program.attach_perf_event(fd), pytest.raises(BpfError, match="has a program already"):
            program.attach_perf_event(fd)
        program.attach_perf_event(fd).close()
        with BpfObject(image("kinds")) as other, pytest.raises(BpfError, match="this one is in `uprobe`"):
            other.programs["entered"].attach_perf_event(fd)


@pytest.mark.parametrize("number", [signal.SIGTRAP, signal.SIGIO], ids=["sigtrap", "O_ASYNC"])
def test_rejected_samples_send_no_signal(bpf, number):
    pages, silent = Pages(bpf), rejection_is_silent()
    flags = SIGTRAP | REMOVE_ON_EXEC if number == signal.SIGTRAP else 0
    with held_back(number) as arrived, page_faults(flags) as fd, bpf.programs["window"].attach_perf_event(fd):
        if number == signal.SIGIO:
            fcntl.fcntl(fd, F_SETOWN_EX, struct.pack("ii", F_OWNER_TID, threading.get_native_id()))
            fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC)

        def signalled_by(touch):
            syscall.enable(fd)
            touch()
            syscall.disable(fd)
            return arrived()

        assert signalled_by(pages.touch_rejected) != silent
        assert bpf.globals.rejected >= HALF and bpf.globals.kept == 0
        assert signalled_by(lambda: pages.touch_kept(1))


def test_rejected_samples_do_not_use_up_a_refresh_limit(bpf):
    pages, silent = Pages(bpf), rejection_is_silent()
    with page_faults() as fd, bpf.programs["window"].attach_perf_event(fd):
        fcntl.ioctl(fd, IOC_REFRESH, 5)
        pages.touch_rejected()
        pages.touch_kept()
    if silent:
        assert bpf.globals.kept == 5 and bpf.globals.rejected >= HALF
    else:
        assert (bpf.globals.kept, bpf.globals.rejected) == (0, 5)
