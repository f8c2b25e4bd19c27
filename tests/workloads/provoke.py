"""Provokes page faults from many kinds of Python stack, and says what each stack was. Any CPython from 3.10 runs it.

usage: provoke.py REPORT SCENE...

REPORT gets a line of JSON for each fault: the process, the address, and the frames that `traceback` saw, leaf first.
"""

import ctypes
import gc
import json
import mmap
import os
import sys
import traceback
import warnings

PAGE = mmap.PAGESIZE
report = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
memory = mmap.mmap(-1, 4096 * PAGE, mmap.MAP_PRIVATE)
memory.madvise(mmap.MADV_NOHUGEPAGE)
pages = iter(range(0, len(memory), PAGE))
BASE = ctypes.addressof(ctypes.c_char.from_buffer(memory))


def fresh():
    """The offset of a page that nothing has touched. The caller is to touch it, on the same line."""
    offset, caller = next(pages), sys._getframe(1)
    seen = traceback.extract_stack(caller)[::-1]
    codes = [frame.f_code for frame, _ in traceback.walk_stack(caller)]
    frames = [
        (getattr(code, "co_qualname", f.name), f.filename, f.lineno)
        for code, f in zip(codes, seen, strict=True)
    ]
    assert all(name.endswith(f.name) for (name, _, _), f in zip(frames, seen, strict=True))
    os.write(report, json.dumps([os.getpid(), BASE + offset, frames]).encode() + b"\n")
    return offset


def touch():
    memory[fresh()] = 1


class Handler:
    def __init__(self):
        touch()

    def get(self):
        def inner():
            touch()

        inner()

    @property
    def value(self):
        return touch()


def calls():
    for _ in range(20):  # often enough for the interpreter to specialise each call
        Handler().get()
        Handler().value  # noqa: B018
    sorted([1, 2], key=lambda _: touch() or 0)
    [touch() for _ in range(2)]
    try:
        raise ValueError
    except ValueError:
        touch()
    max(
        1,
        touch() or 2,
    )


def generators():
    def inner():
        touch()
        yield
        touch()

    def outer():
        yield from inner()
        touch()

    list(outer())
    for _ in outer():
        touch()


def coroutines():
    import asyncio

    async def leaf():
        touch()
        await asyncio.sleep(0)
        touch()

    async def numbers():
        await leaf()
        yield 1

    async def task():
        async for _ in numbers():
            await leaf()

    async def main():
        await asyncio.gather(task(), task())

    asyncio.run(main())


def descend(depth):
    return descend(depth - 1) if depth else touch()


def deep():
    descend(900)
    source = "".join(f"def f{i}(): f{i + 1}()\n" for i in range(600)) + "def f600(): touch()\nf0()"
    exec(compile(source, "chain.py", "exec"), {"touch": touch})


def too_deep():
    sys.setrecursionlimit(5000)
    descend(1500)


def unicode():
    class Path(str):
        pass

    for name, file in [
        ("café", "/naïve.py"),
        ("函数", "/目录/文件.py"),
        ("𠀀𠀁", "/🐍.py"),
        ("n" * 1500, "/" + "long/" * 500 + "x.py"),
        ("plain", os.fsdecode(b"/not-utf8-\xff.py")),
    ]:
        exec(compile(f"def {name}():\n touch()\n{name}()", file, "exec"), {"touch": touch})
    exec(compile("touch()", "", "exec").replace(co_filename=Path("/subclass.py")), {"touch": touch})


def long_code():
    source = "x = [0]\n" + "x[0] += 1\n\n" * 3000 + "touch()\n"
    exec(compile(source, "long.py", "exec"), {"touch": touch})


def reuse():
    """Each code object is freed before the next is made, so that they share a few addresses."""
    addresses = set()
    for turn in range(300):
        name, file, blank = f"f{turn // 3 + 100}", f"g{(turn + 1) // 3 + 100}.py", (turn + 2) // 3 % 5
        scope = {"touch": touch}
        # In the second half, two line tables differ only near their ends.
        body = " x = [1, 2]; x[0] += 1\n" * 40 * (turn >= 150)
        exec(compile(f"def {name}():\n{body}" + "\n" * blank + " touch()", file, "exec"), scope)
        addresses.add(id(scope[name].__code__))
        scope[name]()
        scope.clear()
        gc.collect(0)  # without the GIL, only the collector frees code
    assert len(addresses) < 150, "the scene is to reuse addresses"


def without_gil():
    """The kernel writes to the page in a system call, while another thread runs Python."""
    import threading

    def spin():
        while not done:
            pass

    def read():
        with open("/dev/zero", "rb", buffering=0) as zeros, memoryview(memory) as view:
            for _ in range(3):
                zeros.readinto(view[fresh() :][:1])
                touch()

    done = False
    spinner, readers = threading.Thread(target=spin), [threading.Thread(target=read) for _ in range(2)]
    spinner.start()
    for reader in readers:
        reader.start()
        reader.join()
    read()
    done = True
    spinner.join()


def fork():
    """Parent and child go on to make different code at the same addresses."""
    touch()
    warnings.simplefilter("ignore")  # of forking once there have been threads
    child = os.fork()
    name = "in_parent" if child else "in_child_"
    exec(f"def {name}(): touch()\n{name}()")
    if not child:
        os._exit(0)
    os.waitpid(child, 0)


def wait():
    print("ready", flush=True)
    input()


def replace():
    """Becomes the interpreter that NEXT_PYTHON names."""
    touch()
    python = os.environ["NEXT_PYTHON"]
    os.execv(python, [python, __file__, sys.argv[1], "touch"])


for scene in sys.argv[2:]:
    globals()[scene]()
