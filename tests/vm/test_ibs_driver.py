"""What the IBS driver refuses (privilege levels, one process, odd periods), and how we stand in for it."""

import dataclasses
import os
import subprocess
import threading

import pytest

import pyperfbpf as pb
from tests.vm.accounts import assert_accounted
from tests.vm.ibs_records import TYPICAL
from tests.vm.replay import modelling

pytestmark = [pytest.mark.kernel, pytest.mark.needs("replay_pmu")]

USER, KERNEL = 0x401000, 0xFFFFFFFF81000000


def at(ip, *, in_user=True):
    record = TYPICAL["ibs_op"]["store"]
    return dataclasses.replace(
        record, in_user=in_user, registers=(record.registers[0], ip, *record.registers[2:])
    )


@pytest.mark.parametrize("where", [None, "ibs.st_op"])
@pytest.mark.parametrize(("modifier", "base"), [("u", USER), ("k", KERNEL)])
def test_privilege_levels_follow_the_op_and_not_the_interrupt(replay, modifier, base, where):
    records = [at(start + i, in_user=i % 2) for i in range(10) for start in (USER, KERNEL)]
    recording = replay.record(f"ibs_op//{modifier}", records, where=where)
    assert recording["ip"].tolist() == [base + i for i in range(10)]
    assert_accounted(recording, seen=10)


def test_a_command_and_its_children_but_no_stranger(replay):
    ours, theirs = replay.argv([at(USER + 1)] * 20), replay.argv([at(USER + 2)] * 20)
    command = pb.Command(["sh", "-c", '"$@"; "$@"', "sh", *ours])
    with pb.Profiler("ibs_op//", command, period=4096) as profiler:
        subprocess.run(theirs, check=True)
        replay.play([at(USER + 3)])
    recording = profiler.recording()
    assert recording["ip"].tolist() == [USER + 1] * 40
    assert_accounted(recording, seen=40)


def test_a_process_with_its_threads_old_and_new(replay):
    go = threading.Event()
    # If the test fails before `go` is set, a thread that is no daemon keeps Python from exiting.
    old = threading.Thread(target=lambda: (go.wait(), replay.play([at(USER + 1)])), daemon=True)
    old.start()
    stranger = subprocess.Popen(["sh", "-c", 'read _; exec "$@"', "sh", *replay.argv([at(USER)])], stdin=-1)
    with pb.Profiler("ibs_op//", period=4096) as profiler:
        go.set()
        old.join()
        stranger.communicate(b"\n")
        new = threading.Thread(target=replay.play, args=([at(USER + 2)],))
        new.start()
        new.join()
        subprocess.run(replay.argv([at(USER + 3)]), check=True)
    recording = profiler.recording()
    assert stranger.returncode == 0
    assert recording["ip"].tolist() == [USER + 1, USER + 2, USER + 3]
    assert recording["tid"].tolist()[:2] == [old.native_id, new.native_id]
    assert_accounted(recording, seen=3)


def test_a_thread_alone(replay):
    with pb.Profiler("ibs_op//", pb.Thread(), period=4096) as profiler:
        other = threading.Thread(target=replay.play, args=([at(USER + 1)],))
        other.start()
        other.join()
        replay.play([at(USER + 2)])
    recording = profiler.recording()
    assert (recording["ip"].tolist(), recording["pid"].tolist()) == ([USER + 2], [os.getpid()])
    assert_accounted(recording, seen=1)


def test_the_whole_system(replay):
    argv = replay.argv([at(USER + 1)])
    with pb.Profiler("ibs_op/cnt_ctl=1/", pb.System(), period=4096, where="ibs.st_op") as profiler:
        subprocess.run(argv, check=True)
        replay.play([at(USER + 2)])
    assert profiler.recording()["ip"].tolist() == [USER + 1, USER + 2]


@pytest.mark.parametrize("period", [1, 100, 100_003])
def test_a_period_that_ibs_cannot_take_is_rounded_with_a_notice(replay, period):
    with pytest.warns(UserWarning, match="period") as notices:
        recording = replay.record("ibs_op//", [at(USER)], period=period)
    [taken] = recording["period"].tolist()
    assert taken % 16 == 0
    assert abs(taken - period) < 16 or period < taken <= 0x90
    assert str(taken) in str(notices[0].message).replace(",", "")


def test_the_default_frequency(replay):
    assert replay.record("ibs_op//", [at(USER)], period=None)["ip"].tolist() == [USER]


def test_branch_stacks_are_refused_by_name(replay):
    with pytest.raises(pb.Error, match="branch"):
        replay.record("ibs_op//", [at(USER)], fields=["branches"])


@pytest.mark.parametrize(("event", "ips"), [("cycles:p", [USER, KERNEL]), ("cycles:uP", [USER])])
def test_precise_cycles_are_ibs_on_amd(replay, event, ips):
    with modelling(amd="Y"):
        recording = replay.record(event, [at(USER), at(KERNEL)], where="ibs.st_op")
    assert recording["ip"].tolist() == ips
