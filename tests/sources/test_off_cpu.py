"""off-cpu: each wait is a sample."""

import os
import threading
import time

import pytest

import pyperfbpf as pb
from pyperfbpf.filters.kernel.assembler import CALL, EXIT, GOTO, INSTRUCTION, R0, R5, Assembler
from pyperfbpf.filters.kernel.visiting import visiting
from pyperfbpf.live.runtime import hook_dispatcher
from tests.expected import expected
from tests.faults import assert_balanced
from tests.sources.workloads import MS, held, names
from tests.support import workload


def count_waits(tmp_path, rounds, **options):
    """A recording of waits.c's known waits, and the id of the thread that ends those for the pipe."""
    with open(tmp_path / "out", "w") as out:
        recording = pb.record(
            "off-cpu", pb.Command([workload("waits.c"), "count", str(rounds)], stdout=out), **options
        )
    assert_balanced(recording.stats)
    return recording, int((tmp_path / "out").read_text())


@pytest.mark.kernel
def test_waits_are_counted_exactly_and_name_their_waker(tmp_path):
    recording, writer = count_waits(tmp_path, 20, stacks=True, where="state == sleep")
    piped = recording.where("stack has symbol('wait_in_pipe')")
    assert piped["waker"].tolist() == [writer] * 20
    slept = recording.where("stack has symbol('wait_in_sleep')")
    assert slept["period"].tolist() == slept["wait"].tolist()
    # A sleep is over a little sooner than asked if the thread is slow to leave its CPU.
    # Under emulation, a short one may be over before that.
    assert len(slept) in ([23] if expected("host") else range(13, 24))
    assert (slept["wait"][-3:] > 15 * MS).all()
    assert slept["waker"].mask.all()  # A timer's interrupt woke it.
    assert set(recording["state"]) == {"sleep"}


def test_the_kernel_decides_by_length_state_and_stack(tmp_path):
    everything, _ = count_waits(
        tmp_path, 30, stacks=True, where="state == sleep, stack has symbol('wait_in_sleep')"
    )
    assert len(everything) == 33 and everything.stats.filtered >= 30
    long, _ = count_waits(tmp_path, 30, where="wait > 25ms and state in {sleep, 'IO'}")
    assert len(long) >= 3 and (long["wait"] > 25 * MS).all() and long.stats.filtered >= 50


def test_waits_for_the_disk_are_io(tmp_path_factory):
    folder = "/var/tmp"  # which is on a disk, unlike some /tmp
    command = pb.Command(
        ["dd", "if=/dev/zero", f"of={folder}/ppb-{os.getpid()}", "count=20", "oflag=dsync", "status=none"]
    )
    try:
        recording = pb.record("off-cpu", command, where="state == io")
    finally:
        os.unlink(f"{folder}/ppb-{os.getpid()}")
    assert len(recording) >= 10 and set(recording["state"]) == {"io"}


@pytest.mark.kernel
def test_a_deadlock_from_before_we_attached_is_reported_with_its_stack():
    with held(workload("waits.c"), "stuck") as process:
        options = {"stacks": True, "where": "comm == 'stuck' and stack has symbol('wait_in_lock')"}
        profiler = pb.Profiler("off-cpu", pb.Process(process.pid), **options)
        before = time.monotonic_ns()
        with profiler:
            time.sleep(0.2)
        seen = time.monotonic_ns() - before
    recording = profiler.recording()
    assert len(set(recording["tid"])) == len(recording) == 2
    for row in recording:
        assert 200 * MS <= row.wait <= seen and (row.pid, row.state, row.waker) == (
            process.pid,
            "sleep",
            None,
        )
        assert names(row.stack)[names(row.stack).index("wait_in_lock") + 1] == "deadlock"
        assert "[truncated]" not in names(row.stack)
    assert (recording.stats.seen, recording.stats.filtered) == (3, 1)
    assert_balanced(recording.stats)


def test_time_while_stopped_is_in_no_wait():
    with held(workload("waits.c"), "stuck") as process:
        with pb.Profiler("off-cpu", pb.Process(process.pid), where="comm == 'stuck'") as profiler:
            profiler.stop()
            stopped = time.monotonic_ns()
            time.sleep(0.1)
            resumed = time.monotonic_ns()
            profiler.start()
    recording = profiler.recording()
    assert len(recording) == 4
    assert all(row.time <= stopped or row.time - row.wait >= resumed for row in recording)


def test_a_later_filter_also_judges_the_waits_that_have_not_ended():
    with held(workload("waits.c"), "stuck") as process:
        with pb.Profiler("off-cpu", pb.Process(process.pid)) as profiler:
            profiler.set_filter("stack has symbol('main')")
    assert profiler.recording()["tid"].tolist() == [process.pid]


def test_counts_by_stack_and_state(tmp_path):
    where = "state == sleep, stack has symbol('wait_in_*')"
    recording, _ = count_waits(tmp_path, 10, count_by=["stack", "state"], where=where)
    totals = {}
    for row in recording.counts:
        (function,) = (name for name in names(row.stack) if name and name.startswith("wait_in_"))
        totals[function, row.state] = totals.get((function, row.state), 0) + row.count
    assert totals == {("wait_in_pipe", "sleep"): 10, ("wait_in_sleep", "sleep"): 13}


def nap(seconds):
    time.sleep(seconds)


def stay(lock, gate, ready):
    with gate, pb.label(job="stuck"):
        ready.set()
        lock.acquire()


@pytest.mark.kernel
def test_python_stacks_labels_and_gates_of_waits_that_end_and_of_one_that_does_not():
    gate, lock, ready = pb.Gate(), threading.Lock(), threading.Event()
    stuck = threading.Thread(target=stay, args=(lock, gate, ready))
    with lock:
        stuck.start()
        ready.wait()
        where = "state == sleep and wait > 20ms"
        with pb.Profiler("off-cpu", gate=gate, stacks="mixed", where=where, fields=["label.job"]) as profiler:
            nap(0.05)
            with gate, pb.label(job="nap"):
                nap(0.05)
    stuck.join()
    recording = profiler.recording()
    assert (
        recording.where("stack has python('nap')")["label.job"].tolist() == ["nap"] and recording.stats.gated
    )
    assert recording.where("label.job == 'stuck'").top("tid")[0][0] == stuck.native_id
    last = list(recording.where("tid == $stuck", {"stuck": stuck.native_id}))[-1]
    frame = next(frame for frame in last.stack if frame.kind == "python")
    assert (frame.symbol, frame.line) == ("stay", stay.__code__.co_firstlineno + 3)


def test_a_thread_alone():
    with pb.Profiler("off-cpu", pb.Thread(), where="state == sleep") as profiler:
        other = threading.Thread(target=nap, args=(0.01,))
        other.start()
        other.join()
    assert set(profiler.recording()["tid"]) == {threading.get_native_id()}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"frequency": 99}, "no period or frequency"),
        ({"stacks": "fp"}, "stacks=True"),
        ({"signal": "usr1"}, "takes no `signal`"),
        ({"fields": ["addr"]}, "not measured by off-cpu"),
        ({"where": "state == slep"}, "running, sleep, io, preempted"),
        ({"where": "state > 1"}, "== or !="),
        ({"where": "wait > 0.5ns"}, "whole number of nanoseconds"),
    ],
)
def test_what_makes_no_sense_is_refused(options, complaint):
    with pytest.raises(pb.Error, match=complaint):
        pb.Profiler("off-cpu", **options)


@pytest.mark.parametrize("typed", ["offcpu", " Off_CPU ", "off cpu"])
def test_its_name_is_taken_as_people_type_it(typed):
    with pb.Profiler(typed, pb.Thread()) as profiler:
        pass
    assert list(profiler.recording().events) == ["off-cpu"]


def test_a_shared_filter_that_fits_only_one_event_says_how_to_give_it_to_that_one():
    with pytest.raises(pb.FilterError, match=r"(?s)not measured by cpu-clock.*pb\.Event\(.*where="):
        pb.Profiler(["off-cpu", "cpu-clock"], where="wait > 5ms")
    with pytest.raises(pb.FilterError) as refusal:
        pb.Profiler(["off-cpu", "cpu-clock"], where="wait >")
    assert "pb.Event" not in str(refusal.value)


def test_other_events_have_no_waits():
    with pytest.raises(pb.FilterError, match=r"(?s)not measured by cpu-clock.*off-cpu gives"):
        pb.Profiler("cpu-clock", where="wait > 5ms")


@pytest.mark.parametrize(
    ("text", "ns"),
    [("500us", 500_000), ("5 MS", 5 * MS), ("2s", 2000 * MS), ("1.5ms", 1_500_000), ("7\u00b5s", 7000)],
)
def test_durations_are_in_nanoseconds(text, ns):
    recording = pb.record("page-faults", pb.Command(["true"]), period=1, limit=1)
    assert len(recording.where(f"{text} == {ns}")) == 1


@pytest.mark.kernel
def test_a_thread_that_is_still_asleep_has_its_addresses_placed():
    facts = {
        "reg.sp in mapping('[stack]')": 1,
        "reg.sp in mapping('[heap]')": 0,
        "ip in mapping('libc*')": 1,
        "ip in mapping('waits')": 0,
        "stack has mapping('waits')": 1,
        "stack has symbol('main')": 1,
    }
    with held(workload("waits.c"), "stuck") as process:
        fields = [f"({fact}) + 0" for fact in facts]
        with pb.Profiler("off-cpu", pb.Thread(process.pid), fields=fields) as profiler:
            time.sleep(0.2)
    *_, row = profiler.recording()
    assert [row[field] for field in fields] == list(facts.values())


def takes_five_arguments(code):
    """Whether some path through a function reads R5 before it has been set, or clobbered by a call."""
    instructions, pending, seen = list(INSTRUCTION.iter_unpack(code.instructions)), [0], set()
    while pending:
        if (at := pending.pop()) in seen:
            continue
        seen.add(at)
        opcode, registers, offset, _ = instructions[at]
        kind, destination, source = opcode & 7, registers & 15, registers >> 4
        if opcode in (CALL, EXIT):
            continue
        has_source = kind in (1, 3) or (kind > 3 and opcode & 8)
        sets_destination = kind in (0, 1) or (kind in (4, 7) and opcode >> 4 == 0xB)  # a load or a move
        if (has_source and source == 5) or (destination == 5 and not sets_destination):
            return True
        if destination != 5:
            pending += [at + 1 + offset] * (kind in (5, 6)) + [at + 1] * (opcode != GOTO)
    return False


def test_no_routine_takes_an_argument_in_the_register_of_the_visited_thread(monkeypatch):
    functions = {}

    def noting(main, routines):
        functions.update(routines)
        return visiting(main, routines)

    monkeypatch.setattr(hook_dispatcher, "visiting", noting)
    where = "stack has mapping('libc*') or stack has python('f') or label.a == 'b'"
    with pb.Profiler("off-cpu", pb.Thread(), where=where, stacks="mixed"):
        pass
    assert {"in_file", "python_walk", "walk_user_stack", "deliver"} <= functions.keys()
    assert [name for name, code in functions.items() if takes_five_arguments(code)] == []
    asm = Assembler()
    asm.set(R0, R5)
    assert takes_five_arguments(asm.code)
