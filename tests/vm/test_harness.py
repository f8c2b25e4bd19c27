"""The parts of the harness that decide what is reported."""

import io
import json
import os
import subprocess
import sys

from tests.vm.harness import ledger, page, qemu


def test_a_silent_guest_is_given_up_on():
    console, guest = os.pipe()
    output = io.BytesIO()
    os.write(guest, b"booting\r\n")
    assert not qemu.attend(console, output, 0.2, lambda: None)
    os.close(guest)
    assert qemu.attend(console, output, 0.2, lambda: None)
    os.close(console)
    assert output.getvalue() == b"booting\n"


def test_the_page_tells_passes_from_refusals_failures_and_absence(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "PAGE", tmp_path / "page.md")
    page.PAGE.write_text("before\n<!-- tests -->\nstale\n<!-- /tests -->\nafter\n")
    outcomes = {"a": ["passed"], "b": ["refused"], "c": ["passed", "skipped"], "d": []}
    rows = {
        name: {"tests": {f"tests/vm/test_throttling.py::{i}": outcome for i, outcome in enumerate(row)}}
        for name, row in outcomes.items()
    }
    page.write_page(rows)
    assert page.PAGE.read_text().splitlines() == [
        *("before", "<!-- tests -->", "|  | a | b | c | d |", "| --- | --- | --- | --- | --- |"),
        "| Throttling | yes | refused | **1 of 2 fail** | - |",
        *("<!-- /tests -->", "after"),
    ]


def test_an_unknown_row_lists_the_rows():
    done = subprocess.run([sys.executable, "-m", "tests.vm", "4.19"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "6.12-arm64" in done.stderr


def test_runs_that_are_cut_short_add_up(tmp_path, monkeypatch):
    def add(*lines, whole):
        ledger.add("row", "".join(json.dumps(line) + "\n" for line in lines) + '{"tests": {"c', whole=whole)

    monkeypatch.setattr(ledger, "FOLDER", tmp_path)
    end = {"features": {}}
    add({"release": "6.1", "tests": {"gone": "passed"}}, end, whole=False)
    assert not ledger.is_complete("row")
    listed = {"release": "6.1", "tests": dict.fromkeys("abc", "not run")}
    add(listed, {"tests": {"a": "refused"}}, {"tests": {"b": "failed"}}, whole=True)
    assert ledger.passed("row") == {"a": "refused"} and not ledger.is_complete("row")
    add({"release": "6.1", "tests": {"c": "not run"}}, {"tests": {"c": "passed"}}, end, whole=False)
    assert ledger.read("row")["tests"] == {"a": "refused", "b": "failed", "c": "passed"}
    assert ledger.is_complete("row")
