"""When a record was made, on the clock that stamps files: exactly if that is known, and else within bounds."""

from __future__ import annotations

import math

from pyperfbpf.symbols import files
from pyperfbpf.symbols.history import History

_DOUBT = 60  # seconds by which perf's clock may have drifted, or its file been written late


def earliest(history: History, time: int) -> float:
    """No later than a record's time, which is not 0."""
    if history.live or history.epoch is not None:
        return latest(history, time)
    # The stamp is too late in a copy, and this boot's clock for a recording from an earlier boot.
    return min(latest_by_stamp(history, time), files.wall_time(time)) - _DOUBT


def latest(history: History, time: int) -> float:
    """No earlier than a record's time. A time of 0 may be any up to the recording's end."""
    if history.live:
        return files.wall_time(time)
    if history.epoch is not None and (time := time or history.derived(_last_time)):
        return history.epoch + time / 1e9
    return latest_by_stamp(history, time)


def latest_by_stamp(history: History, time: int) -> float:
    """As `latest`, counting back from when the recording's file was written."""
    if history.written is None:
        return math.inf
    return history.written - ((history.derived(_last_time) - time) / 1e9 if time else 0)


def _last_time(history: History) -> int:
    return max([history.last_sample, *(record.time for record in history.records())])
