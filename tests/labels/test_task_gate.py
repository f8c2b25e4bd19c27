"""Gate("task"), which follows the context as labels do."""

import asyncio
import contextlib
import mmap
import os
import threading

import pytest

import pyperfbpf as pb
from tests.labels.scenes import options, pages
from tests.workloads.labelled import START, TASKS, Scenes

host = pytest.mark.needs("host")


@contextlib.contextmanager
def sampled(gate, **given):
    """Gives a function that faults a page and is told whether the gate should be open. It checks that at the end."""
    with Scenes(pb.label) as scenes, pb.Profiler("page-faults", gate=gate, **options(**given)) as profiler:
        yield lambda inside: scenes.fault(inside=inside)
    inside = [page for page, each in enumerate(scenes.expected) if each["inside"]]
    stats = profiler.stats
    assert pages(profiler.recording()) == inside != []
    assert stats.gated >= len(scenes.expected) - len(inside)
    assert stats.seen == stats.kept + stats.filtered + stats.gated


async def fifty_tasks(gate, fault):
    async def handle(number):
        inside = number % 3 == 0
        fault(False)
        with gate if inside else contextlib.nullcontext():
            for _ in range(number + 1):
                fault(inside)
                await asyncio.sleep(0)
        fault(False)

    await asyncio.gather(*map(handle, range(TASKS)))


@host
def test_only_the_tasks_in_a_block_are_sampled():
    gate = pb.Gate("task")
    with sampled(gate) as fault:
        asyncio.run(fifty_tasks(gate, fault))


@host
def test_uvloop_s_tasks_are_followed_too():
    import uvloop

    gate = pb.Gate(" Task ")
    with sampled(gate, stacks="python") as fault:
        uvloop.run(fifty_tasks(gate, fault))


@host
def test_what_a_block_starts_is_inside_unless_it_is_a_bare_thread():
    gate = pb.Gate("task")

    async def child(may_go):
        await may_go.wait()
        fault(True)

    async def main():
        may_go = asyncio.Event()
        with gate:
            started = asyncio.create_task(child(may_go))
            await asyncio.to_thread(fault, True)
            thread = threading.Thread(target=fault, args=[False])
            thread.start()
            thread.join()
        may_go.set()
        await started
        await asyncio.to_thread(fault, False)

    with sampled(gate) as fault:
        asyncio.run(main())


@host
def test_blocks_nest_among_labels_and_other_gates():
    gate, other = pb.Gate("task"), pb.Gate("task")
    with sampled(gate) as fault:
        gate.__exit__(None, None, None)
        with other:
            fault(False)
            with gate, pb.label(route="/a"):
                with gate:
                    fault(True)
                fault(True)
            fault(False)
        gate.__enter__()
        with pb.label(route="/b"):
            gate.__exit__(None, None, None)
        fault(False)


@host
def test_closing_the_gate_ends_every_block():
    gate = pb.Gate("task")
    with sampled(gate) as fault, gate:
        fault(True)
        gate.close()
        fault(False)
    with pytest.raises(pb.Error, match="released by close"), gate:
        pass


@host
def test_a_forked_worker_uses_the_gate_and_cannot_close_its_parent_s():
    gate = pb.Gate("task")
    with Scenes(pb.label) as scenes, pb.Profiler("page-faults", gate=gate, **options()) as profiler:
        if not (pid := os.fork()):
            try:
                scenes.fault()
                with gate:
                    scenes.fault()
                gate.close()
            finally:
                os._exit(0)
        os.waitpid(pid, 0)
        with gate:
            scenes.fault()
    kept = [(row.pid, row.addr) for row in profiler.recording()]
    assert kept == [(pid, START + mmap.PAGESIZE), (os.getpid(), START)]


@host
def test_a_bpf_program_cannot_share_it():
    gate = pb.Gate("task")
    assert repr(gate) == "Gate('task')"
    with pytest.raises(pb.Error, match="cannot open or test a gate for a task"):
        _ = gate.maps
