"""A process with the children that it already has, and lists of processes and threads."""

import os
import subprocess

import pytest

import pyperfbpf as pb
from pyperfbpf.live.runtime import attach
from tests.cli.running import run
from tests.faults import addresses, argv, assert_balanced, in_pages, release, waiting
from tests.live.test_crowds import workers_of

HOST = pytest.mark.needs("host")


@pytest.fixture(params=["threads", "whole CPUs"])
def either_route(request, monkeypatch):
    if request.param == "whole CPUs":
        monkeypatch.setattr(attach, "_FEW_THREADS", 0)
        monkeypatch.setattr(attach, "_MOST_PAIRS", 0)


def children_of(pid):
    with open(f"/proc/{pid}/task/{pid}/children") as file:
        return [int(child) for child in file.read().split()]


def sample(target, *processes, **options):
    """Lets the processes run one after another, so the first has exited before the next begins."""
    with pb.Profiler("page-faults", target, **(in_pages(0, 1000) | options)) as profiler:
        subprocess.run(argv(1, 50), check=True)  # a stranger
        for process in processes:
            assert not profiler.wait(0.05)
            release(process)
            process.wait()
        assert profiler.wait(60)
    assert_balanced(profiler.stats)
    return profiler.recording()


@HOST
def test_children_old_and_new_and_their_children(either_route):
    shell = ["sh", "-c", '"$@"; exit', "sh", *argv(4, 10, "fork", "wait")]
    with subprocess.Popen(shell, stdin=-1, stdout=-1, bufsize=0) as grandparent:
        grandparent.stdout.readline()
        target = pb.Process(grandparent.pid, children=True)
        recording = sample(target, grandparent, where="addr in $span and ip in symbol('touch')")
    assert sorted(recording["addr"]) == addresses(0, 40)
    assert recording.top("symbol") == [("touch", 40)]


@HOST
def test_a_list_is_sampled_until_its_last_item_exits(either_route):
    with waiting(2, 10) as first, waiting(2, 20) as second, waiting(4, 30) as third:
        chosen = workers_of(third)
        target = [pb.Process(first.pid), pb.Process(second.pid), *map(pb.Thread, chosen)]
        recording = sample(target, first, second, third)
    assert dict(recording.top("pid")) == {first.pid: 20, second.pid: 40, third.pid: 60}
    assert set(recording.where(f"pid == {third.pid}")["tid"]) == set(chosen)
    assert recording.top("symbol") == [("touch", 120)]


@HOST
def test_a_list_of_threads_alone(either_route):
    with waiting(6, 10) as process:
        first, _, last = workers_of(process)
        recording = sample((pb.Thread(first), pb.Thread(last)), process)
    assert dict(recording.top("tid")) == {first: 10, last: 10}


@HOST
def test_what_several_items_take_in_is_sampled_once(either_route):
    with waiting(4, 10, "fork") as process:
        one, another = children_of(process.pid)
        parent = pb.Process(process.pid, children=True)
        recording = sample(
            [pb.Process(one), pb.Thread(another), pb.Process(process.pid), parent, parent], process
        )
    assert sorted(recording["addr"]) == addresses(0, 40)


@HOST
def test_a_child_that_is_listed_does_not_bring_its_siblings(either_route):
    with waiting(4, 10, "fork") as process:
        recording = sample([pb.Process(process.pid), pb.Process(children_of(process.pid)[0])], process)
    assert sorted(recording["addr"]) == addresses(0, 10) + addresses(20, 40)


@HOST
def test_nothing_starts_if_an_item_has_exited():
    with waiting(1, 1) as living, waiting(1, 1) as dead:
        dead.kill()
        os.waitid(os.P_PID, dead.pid, os.WEXITED | os.WNOWAIT)
        with pytest.raises(pb.TargetError, match=f"process {dead.pid} has exited"):
            pb.record("page-faults", [pb.Process(living.pid), pb.Process(dead.pid)])


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: pb.Profiler("page-faults", []), "empty"),
        (lambda: pb.Profiler("page-faults", ["ls", "-l"]), r"pb\.Command\(argv\)"),
        (lambda: pb.Profiler("page-faults", [1, 2]), r"pb\.Process\(pid\)"),
        (lambda: pb.Profiler("page-faults", [pb.Process(), pb.System()]), "holds only"),
        (lambda: pb.Process(1, children="no"), "True or False"),
        (lambda: pb.Profiler(pb.Watchpoint("environ"), pb.Process(children=True)), "another address"),
        (lambda: pb.record("page-faults", [pb.Thread(), pb.Process(children=True)]), "its own caller"),
    ],
)
def test_refusals(attempt, cause):
    with pytest.raises(pb.Error, match=cause):
        attempt()


@HOST
def test_the_command_line(tmp_path):
    with waiting(2, 10, "fork") as first, waiting(2, 20) as second, waiting(4, 30) as third:
        processes, tids = (first, second, third), ",".join(map(str, workers_of(third)))
        inputs = " ".join(f"/proc/{os.getpid()}/fd/{process.stdin.fileno()}" for process in processes)
        timer = ["sh", "-c", f"for input in {inputs}; do echo > $input; done; exec sleep 100"]
        targets = ["-p", f"{first.pid}, {second.pid}\n", "--children", "-t", tids]
        run("record", "-e", "page-faults", "-c", 1, "-o", tmp_path / "x.data", *targets, "--", *timer)
    assert dict(pb.load(tmp_path / "x.data").top("symbol"))["touch"] == 120


@pytest.mark.parametrize("flags", [["-p", "1,x"], ["-t", "0"], ["--children", "--", "true"]], ids=" ".join)
def test_bad_flags(flags):
    assert flags[0] in run("record", *flags, status=2).stderr


@HOST
def test_a_source_that_is_a_hook_takes_a_list_too():
    with waiting(4, 1, "fork") as first, waiting(4, 1) as second:
        chosen = workers_of(second)[0]
        target = [pb.Process(first.pid, children=True), pb.Thread(chosen)]
        with pb.Profiler(pb.Call("touch"), target) as profiler:
            subprocess.run(argv(1, 1), check=True)  # a stranger
            for process in (first, second):
                release(process)
                process.wait()
    recording = profiler.recording()
    assert len(recording) == 5 and list(recording.where(f"pid == {second.pid}")["tid"]) == [chosen]
