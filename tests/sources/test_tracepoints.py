"""Tracepoints, live and in perf's recordings."""

import os
import re
import subprocess

import numpy as np
import pytest

import pyperfbpf as pb
from tests.cli.running import run
from tests.faults import assert_balanced
from tests.sources.workloads import CLOSE, NEGATIVE, calls, finish, held, names
from tests.support import data, workload

pytestmark = pytest.mark.usefixtures("tracefs")

EXEC = "sched:sched_process_exec"


@pytest.mark.kernel
def test_every_hit_of_the_target_and_its_children_is_counted():
    with held(workload("calls.c"), "50", "wait") as stranger:
        with pb.Profiler(CLOSE, calls(100), where=f"{NEGATIVE}, args.fd & 1", stacks=True) as profiler:
            finish(stranger)
    recording = profiler.recording()
    assert sorted(recording["args.fd"].tolist()) == sorted([2**32 - 1 - i for i in range(0, 100, 2)] * 4)
    assert len(set(recording["tid"])) == 4 and stranger.pid not in recording["pid"]
    assert all("visit" in names(stack) for stack in recording["stack"])
    assert recording.stats.filtered >= 200
    assert_balanced(recording.stats)


@pytest.mark.kernel
def test_signed_values_and_strings():
    failed = pb.record("syscalls:sys_exit_close", calls(10), where="args.ret < 0")
    assert failed["args.ret"].tolist() == [-9] * 40  # EBADF
    assert len(failed.where("args.ret == -9")) == 40 and not len(failed.where("args.ret > 0"))
    program = workload("calls.c")
    for name, count in ((program, 1), (program[:-1], 0), (program + "s", 0)):
        # The command's own exec is a moment too early for us or not, so we look only at its child's.
        started = pb.record(
            EXEC, calls(1), where="args.filename == $name, comm == 'calls'", params={"name": name}
        )
        assert set(started["args.filename"]) == ({program} if count else set())


def test_strings_of_a_fixed_size(tmp_path):
    script = "for name in one two twofold; do printf $name >/proc/$$/comm; done"
    command = pb.Command(["sh", "-c", script])
    renamed = pb.record("task:task_rename", command, where="args.newcomm in {'one', 'two'}")
    assert [(row["args.oldcomm"], row["args.newcomm"]) for row in renamed.to_arrow().to_pylist()] == [
        ("sh", "one"),
        ("one", "two"),
    ]
    renamed.save(tmp_path / "renamed.data")
    assert pb.load(tmp_path / "renamed.data").where("args.oldcomm != 'sh'")["args.newcomm"].tolist() == [
        "two"
    ]


def test_an_int_argument_of_a_system_call_keeps_its_sign():
    opened = pb.record(
        "syscalls:sys_enter_openat", pb.Command(["true"]), where="args.dfd == -100"
    )  # AT_FDCWD
    assert len(opened) and set(opened["args.dfd"]) == {-100}


def test_counts_by_an_argument():
    counted = pb.record("syscalls:sys_exit_close", calls(25), count_by=["ARGS.RET"])
    assert (-9, 100) in counted.top("args.ret")


def test_perf_sees_every_hit_that_we_keep_or_reject_and_we_read_its_arguments(tmp_path):
    path = tmp_path / "perf.data"
    perf = [
        "perf",
        "record",
        "-q",
        "-e",
        CLOSE,
        "-e",
        "syscalls:sys_exit_close",
        "-e",
        EXEC,
        "-o",
        path,
        "--",
    ]
    ours = pb.record(
        CLOSE,
        pb.Command([*perf, workload("calls.c"), "200"]),
        where=f"{NEGATIVE}, args.fd % 4 == 0, comm == 'calls'",
    )
    assert len(ours) == 200
    printed = subprocess.check_output(["perf", "script", "-i", path, "-F", "event,trace"], text=True)
    expected = [
        int(number, 16) & 0xFFFFFFFF for number in re.findall(r"sys_enter_close: fd: (0x\w+)", printed)
    ]
    theirs = pb.load(path)
    assert theirs.of(CLOSE)["args.fd"].tolist() == expected
    assert len(theirs.where(NEGATIVE)) == len(theirs.where("args.ret < 0")) == 800
    assert theirs.of(EXEC)["args.filename"].tolist() == re.findall(r"filename=(\S+)", printed)
    theirs.save(tmp_path / "copy.data")
    assert pb.load(tmp_path / "copy.data").top("args.ret", weight=None) == theirs.top("args.ret", weight=None)


def test_the_arguments_of_a_public_recording_are_perf_s():
    recording = pb.load(data("tracepoint_raw.perf.data"))
    arguments = [name for name in recording.columns if name.startswith("args.")]
    printed = subprocess.run(
        ["perf", "script", "-f", "-i", data("tracepoint_raw.perf.data"), "-F", "trace"],
        capture_output=True,
        text=True,
    ).stdout
    assert arguments
    for name in arguments:
        if shown := re.findall(rf"\b{name[5:]}=(-?\d+)\b", printed):
            assert np.ma.compressed(recording[name]).tolist() == list(map(int, shown)), name


def test_perf_opens_its_own_recordings_once_we_have_joined_them(tmp_path):
    def printed(path):
        return subprocess.check_output(["perf", "script", "-i", path, "-F", "event,trace"], text=True)

    paths = [tmp_path / f"{number}.data" for number in range(3)]
    for path, event in zip(paths, [CLOSE, "syscalls:sys_exit_close", EXEC], strict=True):
        command = ["perf", "record", "-q", "-e", event, "-o", path, "--", workload("calls.c"), "2"]
        subprocess.run(command, check=True)
    pb.concat(map(pb.load, paths)).save(tmp_path / "joined.data")
    assert printed(tmp_path / "joined.data").split() == "".join(map(printed, paths)).split() != []


def test_a_mistake_for_one_of_several_events_names_that_one():
    with pytest.raises(pb.FilterError, match=r"(?s)no argument `args.fd`.*for the event cpu-clock"):
        pb.Profiler([CLOSE, "cpu-clock"], where="args.fd > 2")


def test_perf_opens_our_recording(tmp_path):
    pb.record(CLOSE, calls(5), where=NEGATIVE, output=tmp_path / "ours.data")
    printed = subprocess.check_output(
        ["perf", "script", "-i", tmp_path / "ours.data", "-F", "comm,event"], text=True
    )
    assert printed.split() == ["calls", f"{CLOSE}:"] * 20


@pytest.mark.parametrize(
    ("event", "where", "complaint"),
    [
        ("sched:sched_swich", None, "Did you mean `sched:sched_switch`"),
        ("sched:*", None, "is a pattern"),
        ("sched:sched_switch:u", None, "no modifiers"),
        (CLOSE, "args.fb == 1", "The arguments are args.__syscall_nr, args.fd"),
        (EXEC, "args.filename > 1", "== or !="),
        (EXEC, "args.filename + 1", "holds strings"),
        ("task:task_rename", "args.newcomm == 'a name that is too long'", "at most 16 bytes"),
        ("raw_syscalls:sys_enter", "args.args == 1", r"raw.u8\(16\)"),
        ("cpu-clock", "args.fd == 1", "Only tracepoints have arguments"),
    ],
)
def test_mistakes_are_explained(event, where, complaint):
    with pytest.raises(pb.Error, match=complaint):
        pb.Profiler(event, where=where)


def test_they_are_listed_and_without_tracefs_we_say_how_to_mount_it():
    assert re.search(r"(?m)^sched:sched_switch +tracepoint", run("list", "events").stdout)
    hide = [
        "unshare",
        "-m",
        "sh",
        "-c",
        'mount -t tmpfs none /sys/kernel/debug; umount /sys/kernel/tracing && "$@"',
        "-",
    ]
    cure = "mount -t tracefs nodev /sys/kernel/tracing"
    assert cure in run("record", "-e", CLOSE, "-o", os.devnull, "--", "true", prefix=hide, status=1).stderr
    assert cure in run("list", "events", prefix=hide).stdout
    called = run("record", "-e", "call:visited", "-o", os.devnull, "--", workload("calls.c"), 5, prefix=hide)
    assert re.search(r"kept +20 ", called.stderr)
