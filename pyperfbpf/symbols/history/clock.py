"""Converts a record's time to the clock that stamps files: exactly where we can, and else within bounds."""

import math

from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.mapped_files import wall_time

_DOUBT = 60  # seconds by which perf's clock may have drifted, or its file been written late


def earliest(history: History, time: int) -> float:
    """Returns a wall time that is no later than a record's time, which must not be 0."""
    if history.live or history.epoch is not None:
        return latest(history, time)
    # Either estimate can be too late: the file's stamp if the file is a copy, and this boot's clock if
    # the recording is from an earlier boot.
    return min(latest_by_stamp(history, time), wall_time(time)) - _DOUBT


def latest(history: History, time: int) -> float:
    """Returns a wall time that is no earlier than a record's time.

    A record's time of 0 may stand for any time up to the recording's end.
    """
    if history.live:
        return wall_time(time)
    if history.epoch is not None and (time := time or history.derived(_last_time)):
        return history.epoch + time / 1e9
    return latest_by_stamp(history, time)


def latest_by_stamp(history: History, time: int) -> float:
    """Does as `latest`, but counts back from when the recording's file was written."""
    if history.written is None:
        return math.inf
    return history.written - ((history.derived(_last_time) - time) / 1e9 if time else 0)


def _last_time(history: History) -> int:
    return max([history.last_sample, *(record.time for record in history.records())])
