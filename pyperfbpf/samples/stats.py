"""The account of every sample."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Stats:
    """What became of every sample. Once sampling has stopped the counts are exact, and add up:

        seen == kept + filtered + gated + consumed
        kept == delivered + lost

    A count that cannot be known, as in a file that perf wrote, is None.
    """

    #: Samples of the target.
    seen: int | None
    #: Those that passed the gate, the filter and the program.
    kept: int | None
    #: Those that the filter or the program turned away.
    filtered: int | None
    #: Those that a closed gate turned away.
    gated: int | None
    #: Those that were counted in the kernel instead of delivered.
    consumed: int | None
    #: Kept samples that reached the reader, a file or `recording()`.
    delivered: int
    #: Kept samples for which a ring or the queue had no room.
    lost: int | None
    #: Of the filtered, those where a value that the filter needed could not be read.
    undecided: int | None
    #: Times that the kernel throttled the event.
    throttled: int | None
    #: Overflows that never reached the program.
    missed: int | None
