"""A recording that was joined from several runs, in one file.

The side-band records of one run follow those of another, and a note says how many each run has.
"""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from pyperfbpf.errors import FormatError
from pyperfbpf.fields.store import Machine, Store
from pyperfbpf.formats.perfdata.notes import encode_note
from pyperfbpf.perf.sideband import Exit, PythonCode, Sideband
from pyperfbpf.symbols.history.history import History, restored
from pyperfbpf.symbols.history.joined import RUN, JoinedHistory

NOTE = "runs"


def flattened(history: History, store: Store) -> tuple[list[Sideband], bytes]:
    """Returns the records to write, and the note, which is empty unless there are several runs."""
    if not isinstance(history, JoinedHistory):
        return history.records(), b""
    records: list[Sideband] = []
    codes: dict[int, Sideband] = {}  # a code object is known by its contents, so all runs can share it
    note = []
    # Without times, the writer would move the exits to the file's end, out of their runs. They name nothing.
    apart = PythonCode if "time" in store.arrays else (PythonCode, Exit)
    for run in history.runs:
        own = run.records()
        codes |= {record.hash: record for record in own if isinstance(record, PythonCode)}
        own = [record for record in own if not isinstance(record, apart)]
        written, epoch, last_sample = run.times()
        facts = {"written": written, "epoch": epoch, "last_sample": last_sample}
        note.append({"machine": asdict(run.machine), "records": len(own), **facts})
        records += own
    return [*records, *codes.values()], encode_note(NOTE, note)


def unflattened(note: Any, sideband: list[Sideband], codes: list[PythonCode], store: Store) -> JoinedHistory:
    runs, start = [], 0
    try:
        for run in note:
            machine, end = Machine(**run["machine"]), start + run["records"]
            if not all(isinstance(fact, str | None) for fact in vars(machine).values()):
                raise TypeError
            times = float(run["written"]), run["epoch"] and float(run["epoch"]), int(run["last_sample"])
            runs.append(restored(machine, [*codes, *sideband[start:end]], *times))
            start = end
        numbers = store.flat(RUN)
        if not runs or numbers.dtype != "i8" or ((numbers < 0) | (numbers >= len(runs))).any():
            raise ValueError
    except (KeyError, OverflowError, TypeError, ValueError):
        raise FormatError("the note that describes its runs is corrupt") from None
    return JoinedHistory(runs)
