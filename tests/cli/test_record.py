import json
import mmap
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import pytest

import pyperfbpf as pb
from pyperfbpf.build import compile_bpf
from tests.cli.running import FAULTS, PROGRAM, run, run_json, started, wait_until, words
from tests.formats.callers import BASE, PATHS, WHERE, folded


def test_perf_reads_the_file_and_the_older_one_is_kept(callers):
    Path("perf.data").write_text("older")
    done = run(
        *FAULTS, "-d", "-g", "--fields", "comm, addr >> 12", "--json", "--", callers, 1, 0, 7, status=7
    )
    recording = pb.load("perf.data")
    assert json.loads(done.stdout)["stats"] == asdict(recording.stats)
    assert {"delivered 440", "lost 0", "wrote perf.data"} <= set(words(done.stderr))
    assert recording["addr"].tolist() == [BASE + page * mmap.PAGESIZE for page in range(440)]
    assert {"comm", "addr >> 12", "stack"} <= set(recording.columns)
    assert (Path("perf.data").stat().st_mode & 0o777, Path("perf.data.old").read_text()) == (0o600, "older")
    report = subprocess.check_output(["perf", "report", "--stdio", "-g", "none"], text=True)
    assert re.search(r"68\.18% +0\.00% +callers +callers +\[\.\] left", report)


def test_the_command_keeps_stdin_stdout_and_its_own_options():
    done = run("record", "-o", os.devnull, "tr", "-d", "b", input="abc")
    assert (done.stdout, os.listdir()) == ("ac", [])


def test_json_is_a_line_of_its_own_after_output_without_a_newline():
    assert run_json("record", "--", "printf", "abc")["returncode"] == 0


def test_a_command_that_is_killed():
    assert "signal 11" in run("record", "--", "sh", "-c", "ulimit -c 0; kill -SEGV $$", status=139).stderr


def test_other_formats_dwarf_and_inside(callers):
    run(*FAULTS, "--call-graph", "DWARF", "-o", "all.folded", "--", callers)
    assert folded(Path("all.folded")) == PATHS
    stats = run_json(*FAULTS, "-g", "--inside", "right", "-o", "right.folded", "--", callers)["stats"]
    assert folded(Path("right.folded")) == {"main;right;touch": 100}
    assert stats["gated"] > 340


def test_repeated_filters_must_all_hold(callers):
    last = f"addr >= {BASE + 400 * mmap.PAGESIZE} # the last pages"
    assert run_json(*FAULTS, "--filter", last, "--filter", "user", "--", callers)["stats"]["kept"] == 40


def test_a_filter_file_as_windows_saves_it(callers):
    Path("filter").write_bytes(f"\ufeff# caf\xe9\r\n\r\n{WHERE.upper()}\r\n  AND User\r\n".encode())
    assert run_json(*FAULTS[:-2], "--where-file", "filter", "--", callers)["stats"]["kept"] == 440


def test_limit_and_duration_end_the_command_and_are_no_failure(callers):
    assert run_json(*FAULTS, "--limit", 500, "--", callers, 10**6, 10)["stats"]["delivered"] == 500
    assert run_json(*FAULTS, "--duration", "200ms", "--", callers, 10**6, 10)["returncode"] == -signal.SIGTERM


@pytest.mark.parametrize("flags", [("--duration", "1h"), ("--limit", 10**6)])
def test_a_command_that_somebody_else_kills_is_a_failure(flags):
    done = run("record", *flags, "--", "sh", "-c", "kill -9 $$", status=128 + signal.SIGKILL)
    assert "killed by signal 9" in done.stderr


def test_a_target_that_ends_before_the_timing_command_is_no_failure():
    with started("cat", stdin=subprocess.PIPE) as target:
        run("record", "-p", target.pid, "--", "sh", "-c", f"kill {target.pid}; exec sleep 100")


@pytest.mark.parametrize("flags", ["-o a.data", "-o a.html", "-o a.data --switch-output 1s"])
def test_a_full_disk_is_refused_before_the_command_runs(tmp_path, flags):
    fill = "mount -t tmpfs -o size=4k none disk; cd disk; head -c 4096 /dev/zero >filler"
    os.mkdir("disk")
    prefix = ["unshare", "-m", "sh", "-c", f'{fill}; "$@"; status=$?; ls -A; exit $status', "sh"]
    done = run("record", *flags.split(), "--", "touch", tmp_path / "ran", status=1, prefix=prefix)
    assert "No space left on device. Make room" in done.stderr
    assert (done.stdout, (tmp_path / "ran").exists()) == ("filler\n", False)


@pytest.mark.parametrize("flags", ["", "--switch-output 100ms"])
def test_what_was_written_before_the_disk_filled_opens(callers, flags):
    os.mkdir("disk")
    job = 'mount -t tmpfs -o size=2m none disk; "$@"; status=$?; cp disk/* .; exit $status'
    arguments = [*FAULTS, "-o", "disk/a.data", *flags.split(), "--", callers, 10**6, 10]
    assert "Make room" in run(*arguments, status=1, prefix=["unshare", "-m", "sh", "-c", job, "sh"]).stderr
    assert sum(len(pb.load(path)) for path in Path().glob("*.data")) > 0


@pytest.mark.parametrize("flag", ["-p", "-t", "--name"])
def test_a_running_process_runs_on(callers, flag):
    name = f"callers{os.getpid()}"
    os.symlink(callers, name)
    with started(f"./{name}", 10**6, 10) as target:
        run(*FAULTS, flag, name if flag == "--name" else target.pid, "--limit", 100)
        assert target.poll() is None
    assert pb.load("perf.data").top("pid") == [(target.pid, 100)]


def test_a_command_beside_another_target_only_sets_how_long(callers):
    with started(callers, 10**6, 10) as target:
        run(*FAULTS[:-2], "-p", target.pid, "--", "sh", "-c", "sleep 0.3; exit 3", status=3)
    assert [pid for pid, _ in pb.load("perf.data").top("pid")] == [target.pid]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_a_whole_file_and_no_child(callers, number):
    with started(*PROGRAM, *FAULTS, "--json", "--", callers, 10**6, 10, stdout=subprocess.PIPE) as process:
        wait_until(lambda: Path("perf.data").exists() and Path("perf.data").stat().st_size > 50_000)
        process.send_signal(number)
        result = json.loads(process.communicate()[0])
    recording = pb.load("perf.data")
    assert (process.returncode, result["stats"]) == (128 + signal.SIGTERM, asdict(recording.stats))
    assert len(recording) == recording.stats.kept > 0
    assert not Path(f"/proc/{recording['pid'][0]}").exists()


def test_progress_on_a_terminal_and_ctrl_c(callers):
    ours, theirs = pty.openpty()
    command = ["env", "TERM=xterm", "setsid", "--ctty", *PROGRAM, *FAULTS, "--", callers, 10**6, 10]
    with open(ours, "r+b", 0) as terminal, started(*command, stdin=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while not re.search(rb"page-faults +[\d.]+ s +seen [\d,]+ +kept [1-9]", shown):
            shown += terminal.read(4096)
        terminal.write(b"\x03")
        with suppress(OSError):  # how a terminal ends
            while True:
                shown += terminal.read(4096)
        assert process.wait() == 128 + signal.SIGINT
    assert f"delivered {len(pb.load('perf.data')):,}" in words(shown.decode())


def test_counts_as_a_histogram(callers):
    key = f"log2(addr - {BASE - mmap.PAGESIZE} >> {mmap.PAGESIZE.bit_length() - 1})".replace(" ", "")
    rows = [line.split() for line in run(*FAULTS, "--count-by", key, "--", callers).stdout.splitlines()[2:]]
    assert [int(row[2]) for row in rows] == [1, 2, 4, 8, 16, 32, 64, 128, 185]
    assert (rows[3][:2], len(rows[8][4]), len(rows[7][4])) == (["(8..16)", "3"], 30, 21)
    assert os.listdir() == []


def test_counts_by_stack_are_reported_and_saved(callers):
    result = run_json(*FAULTS, "--count-by", "comm", "-g", "-o", "a.folded", "--", callers)
    names, symbols = (table["rows"] for table in result["tables"])
    assert (result["stats"]["consumed"], names[0]["key"], names[0]["samples"]) == (440, "callers", 440)
    assert {row["key"]: row["total_share"] for row in symbols}["left"] == 300 / 440
    assert folded(Path("a.folded")) == PATHS


def test_a_program_of_ones_own(callers):
    programs = 'SEC("perf_event") int all(void *c) { return !!c; }\nSEC("perf_event") int none(void *c) { return !c; }'
    Path("two.bpf.c").write_text(
        f'#include <pyperfbpf.h>\n{programs}\nchar licence[] SEC("license") = "GPL";\n'
    )
    compile_bpf("two.bpf.c")
    assert "two.bpf.o:all, two.bpf.o:none" in run(*FAULTS, "--program", "two.bpf.o", callers, status=2).stderr
    kept = [
        run_json(*FAULTS, "--program", f"two.bpf.o:{n}", callers)["stats"]["kept"] for n in ("all", "none")
    ]
    assert kept == [440, 0]


def test_a_notice_is_a_plain_line(callers):
    done = run("record", "--where", "ip in mapping('libnothing*')", "--", callers)
    assert re.search(r"(?m)^pyperfbpf: .*libnothing", done.stderr)
    assert "Notice" not in done.stderr and ".py" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("-o none/a.data", 1, "its folder does not exist"),
        ("-o none/a.html", 1, "its folder does not exist"),
        ("-o none/a.data --switch-output 1s", 1, "its folder does not exist"),
        ("-o /dev/null --switch-output 1s", 2, "names its files after -o"),
        ("-o a.svg", 2, "cannot tell a format"),
        ("-e page-fault", 1, "Did you mean `page-faults`"),
        ("--where pdi==1", 1, "^^^"),
        ("-c 1 -F 99", 2, "-c and -F cannot be used together"),
        ("-e cpu-clock -e cpu-clock", 1, "two events are called"),
        ("--count-by cpu -o a.data", 2, "cannot hold counts"),
        ("--duration soon", 2, "`soon` is not a time"),
        ("--where-file /dev/zero", 2, "at most 512 KiB"),
    ],
)
def test_refusals_come_before_the_command_runs(arguments, status, message):
    Path("perf.data").write_text("older")
    assert message in run("record", *arguments.split(), "--", "touch", "ran", status=status).stderr
    assert (os.listdir(), Path("perf.data").read_text()) == (["perf.data"], "older")


def test_no_target_or_no_such_command():
    assert "say what to sample" in run("record", status=2).stderr
    assert "no such command" in run("record", "--", "no-such-\x1b-thing", status=1).stderr
    assert os.listdir() == []


@pytest.mark.parametrize("name", ["run1", "perf.data.2", "app.perf"])
def test_a_name_that_asks_for_no_format_is_perf_data(callers, name):
    run(*FAULTS, "-o", name, "--", callers, 1, 0, 0)
    assert len(pb.load(name)) == 440
