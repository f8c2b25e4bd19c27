"""However a thread or a forked worker ends inside `with gate:`, its hold ends with it, and no other does."""

import contextlib
import os
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyperfbpf as pb
from pyperfbpf.live.gates import flags as gate_flags
from tests.faults import python_argv
from tests.live.test_gate import elsewhere, exactly
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@contextlib.contextmanager
def worker(gate, end=None, run=lambda function: function()):
    """A forked child that is in a block of the gate. Calling what this gives makes it call `end` there."""
    ours, theirs = socket.socketpair()

    def work():
        with gate:
            theirs.send(b"!")
            theirs.recv(1)
            end(theirs)

    child = os.fork()
    if not child:
        try:
            run(work)
        finally:
            os._exit(1)
    theirs.close()
    try:
        assert ours.recv(1) == b"!"
        yield lambda: (ours.send(b"!"), ours.recv(1) or os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT))
    finally:
        ours.close()
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def execute(channel):
    """The new program answers, and lives on."""
    os.dup2(channel.fileno(), 1)
    os.execvp("sh", ["sh", "-c", "echo; read line <&1"])


ENDS = {
    "killed": lambda _: os.kill(os.getpid(), signal.SIGKILL),
    "exit": lambda _: os._exit(0),
    "exec": execute,
}


@pytest.mark.kernel
def test_a_worker_that_ends_inside_leaves_the_gate_closed():
    gate = pb.Gate("all")
    with exactly(gate) as pages:
        for end in ENDS.values():
            for run in (lambda function: function(), elsewhere):
                with worker(gate, end, run) as finish:
                    pages.inside()
                    finish()
                    pages.outside()


def test_a_worker_may_be_killed_before_any_profiler_exists():
    gate = pb.Gate("all")
    with worker(gate):
        pass
    with exactly(gate) as pages:
        pages.outside()


def test_a_workers_end_leaves_the_other_holds():
    gate = pb.Gate("all")
    with exactly(gate) as pages:
        with gate:
            with worker(gate):
                pass
            pages.inside()
        with worker(gate):
            with worker(gate):
                pass
            subprocess.run(["true"], check=True)
            pages.inside()
        pages.outside()


def test_a_pool_that_is_forked_inside_does_not_hold_the_gate():
    gate = pb.Gate("all")
    with exactly(gate) as pages, contextlib.ExitStack() as workers:
        with gate:
            workers.enter_context(worker(contextlib.nullcontext()))
        pages.outside()


def test_a_fork_leaves_the_holds_of_the_parents_other_threads():
    gate = pb.Gate("all")
    with exactly(gate) as pages, ThreadPoolExecutor(1) as holder:
        holder.submit(lambda: gate.__enter__()).result()
        with worker(contextlib.nullcontext()):
            pages.inside()
        pages.inside()


def test_the_gates_maker_may_end_inside_and_leave_it_to_a_child():
    script = """
        import os
        from tests.live.test_gate import exactly
        gate, (readable, writable) = pb.Gate("all"), os.pipe()
        with gate:
            if os.fork():
                os._exit(0)
        os.close(writable)
        os.read(readable, 1)
        with exactly(gate) as pages:
            pages.outside()
            with gate:
                pages.inside()
        print("exact")
    """
    done = subprocess.run(python_argv(script), cwd=ROOT, capture_output=True, timeout=60)
    assert done.stdout == b"exact\n", done.stderr


def suspended(gate):
    with gate:
        yield


def test_a_thread_that_ends_inside_leaves_the_gate_closed_and_its_place_to_the_next():
    gate, ids = pb.Gate("all"), []
    block = suspended(gate)
    with exactly(gate) as pages:
        elsewhere(lambda: (next(block), ids.append(threading.get_native_id()), pages.inside()))
        pages.outside()
        while os.path.exists(f"/proc/{ids[0]}"):
            os.sched_yield()
        with gate:
            block.close()
            pages.inside()
    assert gate._flags._state.cast("I")[2] == 1  # places ever given out


@pytest.mark.parametrize("scope", ["thread", "all"])
def test_a_block_that_is_left_in_another_thread_ends_the_hold_that_it_began(scope):
    gate = pb.Gate(scope)
    block = suspended(gate)
    with exactly(gate) as pages, ThreadPoolExecutor(1) as other:
        other.submit(next, block).result()
        with gate:
            block.close()
            pages.inside()
        other.submit(pages.outside).result()


@pytest.mark.kernel
def test_each_of_many_threads_opens_the_gate_for_all():
    def visit():
        with gate:
            pages.inside()
        pages.outside()

    gate = pb.Gate("all")
    with exactly(gate) as pages, contextlib.ExitStack() as living:
        for _ in range(70):  # the kernel reads 64 flags at a time
            living.enter_context(ThreadPoolExecutor(1)).submit(visit).result()


def test_a_gate_with_no_place_left_says_so():
    gate = pb.Gate("all")
    gate._bpf.globals.owners = [2**32] * (gate_flags._THREADS - 1) + [0]  # as if that many threads were alive
    with exactly(gate) as pages:
        with gate:
            pages.inside()
            with pytest.raises(pb.Error, match="16,384 living threads"):
                elsewhere(lambda: gate.__enter__())
            if not (child := os.fork()):
                try:
                    gate.__exit__(None, None, None)
                    with pytest.raises(pb.Error, match=r"forked process.*16,384"):
                        gate.__enter__()
                    os._exit(0)
                finally:
                    os._exit(1)
            assert os.waitpid(child, 0)[1] == 0
            pages.inside()
        pages.outside()
