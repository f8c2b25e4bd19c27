"""Faults pages at a fixed address under known labels, and says which page should have which.

    labelled.py REPORT SCENE...

As a program it needs only a copy of pyperfbpf/labels.py on its path, and writes the expected labels as JSON.
"""

import contextvars
import ctypes
import json
import mmap
import os
import sys
import threading

START, PAGES = 0x10_0000_0000, 1 << 17
END = START + PAGES * mmap.PAGESIZE
TASKS = 50
TEXTS = ["", "é€😀", "x" * 256, "a\0b", "\udcff", "line\n", "1234567", "12345678", "123456789"]

_MAP_FIXED_NOREPLACE = 0x100000
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]


class Scenes:
    """Each scene states by hand the labels that each of its faults should have."""

    def __init__(self, label):
        self.label, self.expected, self._lock = label, [], threading.Lock()

    def __enter__(self):
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED_NOREPLACE
        assert _libc.mmap(START, END - START, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0) == START
        _libc.madvise(ctypes.c_void_p(START), ctypes.c_size_t(END - START), mmap.MADV_NOHUGEPAGE)
        return self

    def __exit__(self, *error):
        _libc.munmap(ctypes.c_void_p(START), ctypes.c_size_t(END - START))

    def fault(self, **labels):
        """Every other fault is taken without the GIL."""
        with self._lock:
            page = len(self.expected)
            self.expected.append(labels)
        if page % 2:
            ctypes.memset(START + page * mmap.PAGESIZE, 1, 1)
        else:
            ctypes.c_char.from_address(START + page * mmap.PAGESIZE).value = b"1"

    def nesting(self):
        self.fault()
        with self.label(route="/a", tenant="t"):
            self.fault(route="/a", tenant="t")
            with self.label(Route="/b", task="inner"):
                self.fault(route="/b", tenant="t", task="inner")
            self.fault(route="/a", tenant="t")
        self.fault()

    def texts(self):
        for text in TEXTS:
            with self.label(route=text):
                self.fault(route=text)
        full = {f"{number:_>64}": "y" * 256 for number in range(31)}
        with self.label(**full, route="z" * 256):
            self.fault(route="z" * 256)

    def tasks(self, run=None):
        """Task i faults i + 1 pages, and lets the others run after each. One more task has no label."""
        import asyncio

        async def work(pages, **labels):
            for _ in range(pages):
                self.fault(**labels)
                await asyncio.sleep(0)

        async def handle(number):
            with self.label(task=str(number)):
                await work(number + 1, task=str(number))

        async def main():
            await asyncio.gather(work(TASKS), *map(handle, range(TASKS)))

        (run or asyncio.run)(main())

    def uvloop(self):
        import uvloop

        self.tasks(uvloop.run)
        self.inheritance(uvloop.run)

    def inheritance(self, run=None):
        import asyncio

        async def child(may_go):
            await may_go.wait()
            self.fault(route="/parent")
            with self.label(task="child"):
                await asyncio.to_thread(self.fault, route="/parent", task="child")

        async def main():
            loop, may_go = asyncio.get_running_loop(), asyncio.Event()
            with self.label(route="/parent"):
                started = asyncio.create_task(child(may_go))
                loop.call_soon(lambda: self.fault(route="/parent"))
                await asyncio.to_thread(self.fault, route="/parent")
            may_go.set()
            await started
            await asyncio.to_thread(self.fault)  # in the thread that has just had labels

        (run or asyncio.run)(main())

    def threads(self):
        together = threading.Barrier(8)

        def work(name):
            self.fault()
            with self.label(tenant=name):
                for _ in range(10):
                    together.wait()
                    self.fault(tenant=name)

        workers = [threading.Thread(target=work, args=[f"thread {number}"]) for number in range(8)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()

    def crowds(self):
        """More and more other variables give the context's trie every kind of node, and several levels."""

        def grow():
            for number in range(900):
                contextvars.ContextVar(f"other {number}").set(number)
                if number < 40 or number % 50 == 0:
                    self.fault()
                    with self.label(task=f"among {number}"):
                        self.fault(task=f"among {number}")

        contextvars.Context().run(grow)

    def crowd_first(self):
        """As a first scene, this has the variable found by a search of a large trie."""

        def work():
            for number in range(900):
                contextvars.ContextVar(f"other {number}").set(number)
            self.fault()
            with self.label(route="/crowded"):
                self.fault(route="/crowded")

        contextvars.Context().run(work)

    def fork(self):
        with self.label(route="/forked"):
            pid = os.fork()
            if not pid:
                self.fault()
                os._exit(0)
        os.waitpid(pid, 0)
        self.expected.append({"route": "/forked"})


if __name__ == "__main__":
    from labels import label

    report, *names = sys.argv[1:]
    with Scenes(label) as scenes:
        for name in names:
            getattr(scenes, name)()
    with open(report, "w") as file:
        json.dump(scenes.expected, file)
