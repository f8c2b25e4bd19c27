"""The workloads waits.c and calls.c."""

import contextlib
import subprocess

import pyperfbpf as pb
from tests.support import workload

MS = 10**6
CLOSE = "syscalls:sys_enter_close"
#: calls.c closes descriptors that are negative, which the tracepoint shows as unsigned ints.
NEGATIVE = "args.fd >= 1 << 31"


def calls(rounds, *words, **options):
    """It makes each of its calls four times for each round."""
    return pb.Command([workload("calls.c"), str(rounds), *words], **options)


@contextlib.contextmanager
def held(*argv):
    """A workload that has printed a line, and goes on when it is given one."""
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def finish(process):
    process.stdin.write(b"\n")
    assert process.wait() == 0


def names(stack):
    return [frame.symbol for frame in stack]
