"""Nothing outlives close, and nothing used after it crashes."""

import ctypes
import gc
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from pyperfbpf.bpf.object import BpfObject
from pyperfbpf.errors import UsageError
from pyperfbpf.perf.attr import Attr, Flag, Type
from pyperfbpf.perf.syscall import open_event
from tests.bpf.objects import PREAMBLE, from_text, image, run
from tests.support import ROOT, workload


@pytest.mark.kernel
def test_everything_refuses_after_close(bpf):
    numbers, shared, events = (bpf.maps[name] for name in ("numbers", "shared", "events"))
    program, variables, total = bpf.programs["renamed"], bpf.globals, bpf.globals["total"]
    link = program.attach()
    run(bpf, 2)
    next(iter(events))
    bpf.close()
    bpf.close()
    link.close()
    for use in [
        *(lambda: numbers[0], lambda: numbers.update({0: 0}), lambda: numbers.pop(0), numbers.clear),
        *(lambda: len(shared), lambda: list(numbers), lambda: list(numbers.items()), numbers.to_numpy),
        *(shared.view, shared.fileno, lambda: list(events), events.read, events.fileno),
        *(program.fileno, program.attach, program._instructions, link.__enter__, bpf.__enter__),
        *(
            lambda: variables.total,
            lambda: setattr(variables, "total", 1),
            lambda: setattr(total, "value", 1),
        ),
        *(lambda: bpf.maps["numbers"], lambda: list(bpf.programs), lambda: bpf.types["key"]),
    ]:
        with pytest.raises(UsageError, match="is closed"):
            use()


@pytest.mark.kernel
def test_views_keep_their_memory_until_they_go():
    def mappings():
        return Path("/proc/self/maps").read_text().count("bpf-map")

    gc.collect()
    before = mappings()
    with BpfObject(image("kinds")) as bpf:
        run(bpf)
        view, table, inner = bpf.maps["shared"].view()[:2], bpf.globals.table, bpf.globals.current.bytes
    del bpf
    gc.collect()
    view[1] = table[0] = inner[3] = 7
    assert (view.tolist(), table, inner) == ([1, 7], [7, 2, 3, 4], [0, 0, 0, 7])
    del view, table, inner
    assert mappings() == before


@pytest.mark.kernel
def test_a_part_keeps_its_object_alive():
    program = BpfObject(image("kinds")).programs["run"]
    gc.collect()
    assert run(program._object) == 0
    del program  # and conftest sees that collecting it closes everything


def test_closing_under_other_threads(bpf):
    errors = []

    def repeat(use):
        try:
            while True:
                use()
        except UsageError as error:
            errors.append(str(error))

    program, shared = bpf.programs["renamed"], bpf.maps["shared"]
    uses = (lambda: program.attach().close(), shared.to_numpy, shared.view, bpf.maps["events"].read)
    threads = [threading.Thread(target=repeat, args=[use]) for use in uses]
    for thread in threads:
        thread.start()
    time.sleep(0.05)
    bpf.close()
    for thread in threads:
        thread.join()
    assert len(errors) == len(uses) and all("is closed" in error for error in errors)


class Mallinfo(ctypes.Structure):
    _fields_ = [(f"field{index}", ctypes.c_size_t) for index in range(10)]


def allocated_by_c():
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Mallinfo
    info = mallinfo2()
    return info.field4 + info.field7  # in mapped blocks, and in the heap


def kernel_ids(part):
    info = Path(f"/proc/self/fdinfo/{part.fileno()}").read_text()
    return {(kind, int(number)) for kind, number in re.findall(r"(map|prog)_id:\s+(\d+)", info)}


def still_in_kernel(ids):
    libbpf, left = ctypes.CDLL("libbpf.so.1"), set()
    for kind, number in ids:
        if (fd := getattr(libbpf, f"bpf_{kind}_get_fd_by_id")(number)) >= 0:
            os.close(fd)
            left.add((kind, number))
    return left


@pytest.fixture
def event():
    fd = open_event(Attr(Type.SOFTWARE, period=1_000_000, flags=Flag.DISABLED), 0, -1)
    yield fd
    os.close(fd)


def test_a_thousand_rounds_leave_nothing(event):
    ids = set()

    def one_round(note=False):
        with BpfObject(image("cycle"), constants={"step": 2}) as bpf:
            bpf.programs["idle"].attach_perf_event(event)  # left for close() to detach
            run(bpf)
            assert bpf.globals.totals[0] == bpf.maps["counts"].view()[0] == bpf.maps["counts"][0] == 2
            assert [record.total for record in bpf.maps["events"]] == [2]
            assert len(list(bpf.maps["counts"].items())) == 1
            if note:
                ids.update(*map(kernel_ids, (*bpf.maps.values(), *bpf.programs.values())))

    def usage():
        gc.collect()
        gc.collect()  # a class frees its instances' class only in a second pass
        mapped = Path("/proc/self/maps").read_text().count("bpf-map")
        return len(os.listdir("/proc/self/fd")), mapped, len(gc.get_objects()), allocated_by_c()

    for _ in range(20):
        one_round()
    descriptors, mapped, objects, allocated = usage()
    for number in range(1000):
        one_round(note=number % 50 == 0)
    after = usage()
    assert after[:2] == (descriptors, mapped)
    assert after[2] - objects < 500 and after[3] - allocated < 200_000

    assert len(ids) == 20 * 4
    deadline = time.monotonic() + 30  # the kernel frees them after a grace period
    while (ids := still_in_kernel(ids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not ids


@pytest.mark.parametrize("ending", ["bpf.close()", "del bpf; gc.collect()"])
def test_a_usdt_link_ends_before_its_object(ending):
    """libbpf's link writes into the object as it detaches. Freed memory is poisoned, so that would crash."""
    binary = workload("usdt.c")
    text = f"""
    #include <asm/ptrace.h>
    #include <bpf/usdt.bpf.h>
    __u64 passes;
    SEC("usdt/{binary}:test:passed") int passed(void) {{ passes++; return 0; }}
    """
    script = f"""
import gc, subprocess, sys
from pyperfbpf.bpf.object import BpfObject
bpf = BpfObject(sys.stdin.buffer.read())
bpf.programs["passed"].attach()
subprocess.run({binary!r})
print(bpf.globals.passes)
{ending}
"""
    result = subprocess.run(
        [sys.executable, "-c", script],
        input=from_text(PREAMBLE + text, "-Wno-unused-parameter", "-Wno-sign-compare"),
        env={**os.environ, "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.perturb=1"},
        capture_output=True,
        cwd=ROOT,
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, b"1\n", b"")
