"""`pyperfbpf top`, through a pipe and in a terminal."""

import os
import pty
import re
import select
import signal
import subprocess
import termios

import pytest

from pyperfbpf.cli import board
from tests.cli.running import FAULTS, PROGRAM, run, started, words
from tests.formats.callers import SHOWN, hostile_program, record

pytestmark = pytest.mark.needs("host", "profiling")

TOP = ["top", *FAULTS[1:]]
#: Runs a program, waits for a file, runs the program again, and waits.
TWICE = 'echo from the command; "$0"; until [ -e go ]; do sleep 0.05; done; "$0"; exec sleep 300'


def test_the_updates_add_up_to_the_known_counts_and_the_status_is_the_commands(callers):
    script = '"$0"; sleep 0.5; "$0"; exit 3'
    done = run(*TOP, "-g", "--sort", "TOTAL", "-d", "100ms", "--", "sh", "-c", script, callers, status=3)
    *updates, last = (words(table) for table in done.stdout.split("\n\n"))
    assert updates and last[0].startswith("page-faults: 880 samples in ")
    assert last[1:3] == ["self TOTAL samples module function", "100.00% 100.00% 880 callers touch"]
    for name, faults in (("main", 440), ("left", 300), ("right", 100), ("down", 40)):
        assert f"0.00% {faults / 440:.2%} 0 callers {name}" in last
    assert {"kept 880", "delivered 880"} <= {" ".join(line.split()[:2]) for line in words(done.stderr)}


def test_each_event_has_a_table_by_any_keys(callers):
    events = [*TOP, "-e", "minor-faults", "-c", "1", "--where", "addr in 0x200000000..0x200001000"]
    lines = words(run(*events, "--by", "comm,symbol", "-d", "1h", "--", callers).stdout)
    assert [line.partition(" in ")[0] for line in lines] == [
        *(
            "page-faults: 440 samples",
            "SELF samples comm symbol",
            "100.00% 440 callers touch",
            "",
        ),
        *("minor-faults: 1 sample", "SELF samples comm symbol", "100.00% 1 callers touch"),
    ]


def test_a_bad_key_is_refused_before_the_command_runs(tmp_path):
    assert "`comm`" in run("top", "--by", "comn", "--", "touch", "ran", status=1).stderr
    assert not (tmp_path / "ran").exists()


def test_the_rows_are_bounded_and_it_says_so(monkeypatch):
    monkeypatch.setattr(board, "MOST_ROWS", 100)
    figures = board.Board(["addr"], "self", has_stacks=False)
    figures.add(record(fields=["addr"]))
    title, _, *rows = figures.lines(1000)
    assert len(rows) == 50 and "440 samples" in title and "forgotten" in title


def test_in_a_terminal(tmp_path, monkeypatch):
    ours, theirs = pty.openpty()
    modes = termios.tcgetattr(theirs)
    command = ["env", "TERM=xterm", "COLUMNS=200", "LINES=30", *PROGRAM, *TOP, "-g", "-d", "100ms", "--"]

    def until(pattern):
        """What is written from now until that."""
        text = ""
        while not re.search(pattern, text):
            assert select.select([ours], [], [], 60)[0], text
            text += os.read(ours, 1 << 16).decode(errors="replace")
        return text

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    try:
        with started(*command, "sh", "-c", TWICE, hostile_program(tmp_path), **streams) as top:
            shown = until(r"(?s)440 samples.*q quit")
            assert "\x1b[?1049h" in shown and "NOW" in shown and "from the command" not in shown
            assert SHOWN["down"] in shown and "\x1b[31m" not in shown and "\x1b[2J" not in shown
            os.write(ours, b"t")
            until("TOTAL")
            os.write(ours, b"z")
            until(": 0 samples")
            (tmp_path / "go").touch()
            until(": 440 samples")
            os.write(ours, b"q")
            _, _, after = until("delivered +880").rpartition("\x1b[?1049l")
            assert top.wait() == 0
        assert re.search(r"(?s)from the command.*: 440 samples", after)
        assert termios.tcgetattr(theirs) == modes
    finally:
        os.close(ours)
        os.close(theirs)


def test_ctrl_c_leaves_a_last_table(callers):
    command = [*PROGRAM, *TOP, "-d", "100ms", "--", "sh", "-c", TWICE, callers]
    with started(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as top:
        next(line for line in top.stdout if "440 samples" in line)
        top.send_signal(signal.SIGINT)
        assert words(top.stdout.read())[-1] == "100.00% 440 callers touch"
