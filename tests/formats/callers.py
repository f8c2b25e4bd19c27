"""What tests/workloads/callers.c does, and a copy of it whose names are hostile."""

import mmap
import os
import subprocess

import pyperfbpf as pb
from tests.support import workload

BASE, PAGES = 0x2_0000_0000, 440
WHERE = f"addr in {BASE:#x}..{BASE + PAGES * mmap.PAGESIZE:#x}"
PATHS = {"main;left;touch": 300, "main;right;touch": 100, "main;down;down;down;touch": 40}

#: Each function's new name, and how that must read in any output.
HOSTILE = {
    "left": (b"</script><img src=x onerror=document.title='run'><!--", None),
    "right": (b'a;b $data "c" 7', None),
    "down": (b"\x1b[31mred\xff\nline", r"\x1b[31mred\xff\nline"),
}
SHOWN = {name: shown or raw.decode() for name, (raw, shown) in HOSTILE.items()}


def hostile_program(folder):
    path = os.fsencode(folder) + b"/x \x1b[2J\xfe;"
    renames = [b"--redefine-sym=%s=%s" % (name.encode(), raw) for name, (raw, _) in HOSTILE.items()]
    subprocess.run(
        ["objcopy", "--strip-debug", *renames, workload("callers.c", "-Wl,--build-id=none"), path], check=True
    )
    return os.fsdecode(path)


def record(program=None, **options):
    options = {"period": 1, "where": WHERE, **options}
    return pb.record("page-faults", pb.Command([program or workload("callers.c")]), **options)


def folded(path):
    """Weights by path, from `main` down where there is one."""
    lines = [line.rpartition(" ") for line in path.read_text().splitlines()]
    paths = {stack[stack.find(";main;") + 1 :]: int(weight) for stack, _, weight in lines}
    assert len(paths) == len(lines)
    return paths
