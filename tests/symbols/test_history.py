"""Address spaces over time, against a model that keeps a dictionary of pages for each process."""

import os
import random
import subprocess
from mmap import PROT_EXEC
from time import monotonic_ns

import numpy as np
import pytest

from pyperfbpf.fields.store import Machine
from pyperfbpf.perf.sideband import Comm, Exit, Fork, Mmap
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.spaces import all_spaces
from tests.fields.stores import samples_of

PAGES = 24


def story(rng, length):
    """Records, and after each of them every living process's name and pages."""
    living, records, moments = {1: ("init", {})}, [Comm(0, 1, 1, "init")], []
    for time in range(1, length):
        pid, other = rng.choice(list(living)), rng.randrange(2, 7)
        name, pages = living[pid]
        roll = rng.random()
        if roll < 0.2 and other not in living:
            records.append(Fork(time, other, other, pid, pid))
            living[other] = name, pages
        elif roll < 0.25:
            records.append(Comm(time, pid, pid, f"p{time}", exec=True))
            living[pid] = f"p{time}", {}
        elif roll < 0.33 and pid != 1:
            records.append(Exit(time, pid, pid, 1, 1))
            del living[pid]
        else:
            start, count = rng.randrange(PAGES), rng.randrange(1, 9)
            records.append(Mmap(time, pid, pid, start << 12, count << 12, 0, f"/f{time}", PROT_EXEC))
            living[pid] = name, {**pages, **dict.fromkeys(range(start, start + count), f"/f{time}")}
        moments.append((time, dict(living)))
    return records, moments


def check(history, moments):
    asked = [
        (pid, time, page << 12 | 4095, pages.get(page), name.encode())
        for time, living in moments
        for pid, (name, pages) in living.items()
        for page in range(PAGES + 8)
    ]
    pid, time, address = (np.array([row[i] for row in asked], np.uint64) for i in range(3))
    spaces = history.derived(all_spaces)
    found = spaces.find(spaces.states(pid, time), address).tolist()
    assert [spaces.mappings[i].path if i >= 0 else None for i in found] == [row[3] for row in asked]
    names, missing = history.comm(pid, time)
    assert names.tolist() == [row[4] for row in asked] and not missing.any()


@pytest.mark.parametrize("seed", range(10))
def test_records_in_any_order_and_successors(seed):
    rng = random.Random(seed)
    records, moments = story(rng, 150)
    rng.shuffle(records)
    history = History(Machine())
    history.add(records[:50])
    history.derived(all_spaces)
    history.add(records[50:])
    check(history, moments)
    for cut in (40, 90, 140):
        history = history.successor(cut)
        check(history, moments[cut - 1 :])


def test_a_successor_does_not_grow_with_the_run():
    records, _ = story(random.Random(0), 20_000)
    history = History(Machine())
    history.add(records)
    assert len(history.successor(20_000)) <= 6 * 2 * PAGES


@pytest.mark.parametrize("seed", range(20))
def test_a_successor_keeps_what_earlier_samples_need(seed):
    rng = random.Random(seed)
    records, moments = story(rng, 300)
    chosen = [(time, dict([rng.choice(list(living.items()))])) for time, living in rng.sample(moments, 4)]
    pids = [next(iter(living)) for _, living in chosen]
    store = samples_of({"pid": pids, "tid": pids, "time": [time for time, _ in chosen]})._store
    history = History(Machine())
    history.add(records)
    for cut in (100, 200, 299, 299):
        history = history.successor(cut, [store])
        check(history, chosen + moments[cut - 1 :])
    assert len(history) < len(records)


@pytest.mark.parametrize("threads", [False, True])
def test_a_line_of_tasks_that_each_start_another_and_die(threads):
    history = History(Machine())
    history.add([Comm(0, 1, 1, "app"), Mmap(0, 1, 1, 4096, 4096, 0, "/app", PROT_EXEC)])
    for old in range(1, 200):
        pid, parent = (1, 1) if threads else (old + 1, old)
        history.add([Fork(10 * old, pid, old + 1, parent, old), Exit(10 * old + 1, parent, old, 0, 0)])
        if old % 7 == 0:
            history = history.successor(10 * old + 5)
            assert len(history) < 8
    assert history.comm(np.array([200]), np.array([2000]))[0].tolist() == [b"app"]
    spaces = history.derived(all_spaces)
    (found,) = spaces.find(spaces.states(np.array([pid]), np.array([2000])), np.array([4096], np.uint64))
    assert found >= 0 and spaces.mappings[found].path == "/app"


def test_a_process_whose_exit_was_lost_is_forgotten():
    with subprocess.Popen(["true"]) as gone:
        pass
    history = History(Machine(), live=True)
    history.add([Comm(0, pid, pid, "app") for pid in (gone.pid, os.getpid())])
    history = history.successor(monotonic_ns())
    assert [record.pid for record in history.successor(monotonic_ns()).records()] == [os.getpid()]


def test_a_process_outlives_its_main_thread():
    history = History(Machine())
    mapping = Mmap(0, 5, 5, 4096, 4096, 0, "/app", PROT_EXEC)
    history.add(
        [Comm(0, 5, 5, "app"), mapping, Fork(1, 5, 6, 5, 5), Exit(2, 5, 5, 1, 1), Exit(9, 5, 6, 1, 1)]
    )
    history = history.successor(5).successor(6)
    assert mapping in history.records()
    assert history.comm(np.array([6]), np.array([7]))[0].tolist() == [b"app"]
    assert history.successor(10).records() == []


def test_an_unknown_thread_has_no_name():
    history = History(Machine())
    history.add([Comm(5, 7, 7, ""), Fork(6, 9, 9, 8, 8)])
    tids, times = np.array([7, 7, 8, 9]), np.array([4, 5, 9, 9])
    assert history.comm(tids, times)[1].tolist() == [True, False, True, True]
