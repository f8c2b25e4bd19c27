"""The workload faults.c, whose page faults are known, and checks on what was sampled of it."""

import contextlib
import mmap
import subprocess
import sys
import textwrap

import pyperfbpf as pb
from tests.support import ROOT, workload

BASE, PAGE = 0x2000000000, 4096


def argv(workers, pages, *words):
    return [workload("faults.c"), str(workers), str(pages), *words]


def command(workers, pages, *words):
    return pb.Command(argv(workers, pages, *words))


def addresses(first, last, step=1):
    return list(range(BASE + first * PAGE, BASE + last * PAGE, step * PAGE))


def in_pages(first, last):
    """Options that keep the faults on those pages."""
    span = range(BASE + first * PAGE, BASE + last * PAGE)
    return {"period": 1, "where": "addr in $span", "params": {"span": span}, "fields": ["addr"]}


def assert_balanced(stats):
    assert stats.seen == stats.kept + stats.filtered + stats.gated + stats.consumed
    assert stats.kept == stats.delivered + stats.lost
    assert 0 <= stats.undecided <= stats.filtered


@contextlib.contextmanager
def waiting(workers, pages, *words):
    """The workload, running but yet to touch its pages. `release` lets it."""
    with subprocess.Popen(
        argv(workers, pages, "wait", *words), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield process
        finally:
            process.kill()


def release(process):
    process.stdin.write(b"\n")


def fresh_pages(count):
    """Without the advice, even a few pages can join a neighbour's huge page, and then never fault."""
    memory = mmap.mmap(-1, count * PAGE, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory


def touch(memory, first=0, last=None):
    for offset in range(first * PAGE, len(memory) if last is None else last * PAGE, PAGE):
        memory[offset] = 1


def in_memory(memory):
    return {"period": 1, "where": "addr in $memory", "params": {"memory": memory}, "fields": ["addr"]}


def python_argv(script):
    return [
        sys.executable,
        "-c",
        "import pyperfbpf as pb\nfrom tests.faults import *\n" + textwrap.dedent(script),
    ]


def run_python(script, *wrapper):
    """Runs a script that has `pb` and these helpers, and gives what it printed."""
    argv(1, 1)  # compiled here, where that is allowed
    done = subprocess.run(
        [*wrapper, *python_argv(script)], cwd=ROOT, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
