"""Each tool, attached to one Subject for a `with` block. On exit it checks that it did its job."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pyperfbpf as pb
from bench.processes import PROGRAMS, await_ready, bpf_object, finish, native, read_line, run, running
from bench.results import Invalid, expect
from tests.peers import perf
from tests.support import ROOT

RING = 8 << 20  # bytes a CPU, for every tool: a lost sample is a cheap one
STRAY = 100  # faults that a subject may take outside its pages


@contextmanager
def ours(subject, *, event="page-faults", seen, kept=0, slack=0, **options):
    """A filter may name the subject's `$kept` pages."""
    if "$kept" in options.get("where", ""):
        options["params"] = {"kept": subject.kept}
    with pb.Profiler(event, pb.Process(subject.pid), period=1, buffer_size=RING, **options) as profiler:
        yield
    _check(profiler.stats, seen, kept, slack)


@contextmanager
def ours_from(checkout, subject, *, seen, kept, slack=0, **options):
    """Like `ours`, but with that checkout's pyperfbpf. It gives the process, which runs attached.py."""
    if "$kept" in options.get("where", ""):
        options["params"] = {"kept": (subject.kept.start, subject.kept.stop)}
    arguments = [checkout, subject.pid, json.dumps(options | {"buffer_size": RING})]
    with running([sys.executable, PROGRAMS / "attached.py", *arguments]) as process:
        await_ready(process)
        yield process
        _check(SimpleNamespace(**json.loads(finish(process))), seen, kept, slack)


def checkouts(settings):
    """This checkout, and the one to measure beside it if there is one, by the contestant's name."""
    return {"ours": ROOT} | ({"beside": settings.beside} if settings.beside else {})


def _check(stats, seen, kept, slack):
    expect("pyperfbpf (seen)", stats.seen, seen, STRAY)
    expect("pyperfbpf (kept)", stats.kept + stats.consumed, kept, slack)
    expect("pyperfbpf (lost)", stats.lost, 0)
    expect("pyperfbpf (undecided)", stats.undecided, 0, seen // 1000)


@contextmanager
def floor(subject, *, scratch, kept):
    span = subject.kept if kept else range(1, 2)
    command = [
        native("floor.c", "-lbpf"),
        bpf_object("floor.bpf.c", scratch),
        subject.pid,
        span.start,
        span.stop,
    ]
    with running(command) as process:
        await_ready(process)
        yield
        expect("the floor", int(finish(process)), kept)


@contextmanager
def perf_record(subject, *flags, output, kept, filtered=False, others=()):
    span, pids = subject.kept, ",".join(str(each.pid) for each in (subject, *others))
    command = [perf(), "record", "-B", "-N", "--no-bpf-event", "-e", "page-faults"]
    command += ["--filter", f"addr >= {span.start:#x}, addr < {span.stop:#x}"] if filtered else []
    command += ["-c", 1, "-d", *flags, "-m", f"{RING}B", "-o", output, "-p", pids]
    with running([*command, "-D", -1, "--control", "fd:0,1"]) as process:
        print("enable", file=process.stdin, flush=True)
        read_line(process)
        yield
        print("stop", file=process.stdin, flush=True)
        process.wait()  # before its stdin ends, which perf takes for an error
        finish(process)
        report = run([perf(), "report", "--stats", "-i", output]).output
        samples = re.search(r"SAMPLE events: +(\d+)", report)
        expect("perf", int(samples[1]) if samples else 0, kept, 0 if filtered else STRAY)


def bcc_command(scratch, *arguments):
    """(command, environment). BCC needs kernel headers, and gets Debian's if the running kernel has none.

    Our BCC programs read only the stable context, so another kernel's headers give the same code.
    """
    command = ["/usr/bin/python3", PROGRAMS / "with_bcc.py", *arguments]
    if Path("/lib/modules", os.uname().release, "build").exists():
        return command, {}
    merged = scratch / "headers"
    if not merged.exists():
        installed = sorted(Path("/lib/modules").glob("*/build"))
        if not installed:
            raise Invalid("BCC needs kernel headers: install the packages in bench/packages.txt")
        merged.mkdir()
        halves = (installed[-1].with_name("source"), installed[-1])  # Debian splits them in two
        for half in halves:
            subprocess.run(["cp", "-rsf", half / "arch", half / "include", merged], check=True)
    return command, {"BCC_KERNEL_SOURCE": str(merged)}


@contextmanager
def bcc_stacks(subject, *, scratch, kept):
    command, env = bcc_command(scratch, "sample", subject.pid, subject.kept.start, subject.kept.stop, 1)
    with running(command, env=env) as process:
        await_ready(process)
        yield
        expect("BCC", int(finish(process).split()[0]), kept)


@contextmanager
def bound_bpftrace(script, pid):
    """bpftrace, once it has attached to that process alone, and the time at which it was started."""
    binary = shutil.which("bpftrace") or "bpftrace"
    if not re.search(r" U bpf_attach_perf_event\b", run(["nm", "-D", binary]).output):
        raise Invalid("this bpftrace does not attach through libbcc, so it cannot be bound to one process")
    env = {"LD_PRELOAD": native("one_process.c", "-shared", "-fPIC"), "BENCH_PID": str(pid)}
    env["BPFTRACE_MAP_KEYS_MAX"] = "16384"
    began = time.perf_counter()
    with running([binary, "-q", "-e", script], env=env) as process:
        for _ in range(os.sysconf("SC_NPROCESSORS_ONLN")):
            await_ready(process)
        yield process, began


@contextmanager
def bpftrace_by_page(subject, *, counted):
    script = "software:page-faults:1 { @[ctx->addr >> 12] = count(); }"
    with bound_bpftrace(script, subject.pid) as (process, _):
        yield
        process.send_signal(signal.SIGINT)
        counts = re.findall(r"(?m)^@\[\d+\]: (\d+)", finish(process))
        expect("bpftrace", sum(map(int, counts)), counted, STRAY)


@contextmanager
def gdb_watch(subject, *, last):
    """Stops at the subject's `last` write, and so shows that it was watching all along."""
    steps = [f"watch counter if counter == {last}", r"echo \nready\n", "continue", "detach"]
    command = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off", "-p", subject.pid]
    with running(command + [word for step in steps for word in ("-ex", step)]) as process:
        await_ready(process)
        yield
        output = finish(process)
        if "Hardware watchpoint" not in output or f"New value = {last}" not in output:
            raise Invalid(f"gdb did not stop at the last write with a hardware watchpoint:\n{output}")
