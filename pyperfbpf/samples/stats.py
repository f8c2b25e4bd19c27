"""The account of every sample."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any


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


def add_up(parts: Sequence[Stats]) -> Stats:
    """The account of several runs or events together. What one part does not know, the sum does not know."""
    columns = {field.name: [getattr(part, field.name) for part in parts] for field in fields(Stats)}
    totals: dict[str, Any] = {name: None if None in each else sum(each) for name, each in columns.items()}
    return Stats(**totals)


def only_delivered(samples: int) -> Stats:
    """The account of samples of which nothing is known but that they are here, such as one batch."""
    unknown: dict[str, Any] = {field.name: None for field in fields(Stats)}
    return Stats(**unknown | {"delivered": samples})


def narrowed(stats: Stats, samples: int) -> Stats:
    """The account when only so many of the delivered samples are left. The others count as filtered.

    A selection can also take rows more than once. If it ends up with more, those count as seen.
    """
    more = samples - stats.delivered
    return replace(
        stats,
        seen=None if stats.seen is None else stats.seen + max(more, 0),
        kept=None if stats.kept is None else stats.kept + more,
        filtered=None if stats.filtered is None else stats.filtered + max(-more, 0),
        delivered=samples,
        undecided=None if more else stats.undecided,
    )


def share_since(before: Stats, now: Stats, samples: int) -> Stats:
    """What a run has added between two accounts, as the Stats of a part of it that holds `samples` samples.

    A sample that is still on its way belongs to the part that gets it, so both identities hold for each part.
    """
    share = {name: count and count - (getattr(before, name) or 0) for name, count in asdict(now).items()}
    kept = samples + share["lost"]
    seen = kept + share["filtered"] + share["gated"] + share["consumed"]
    return replace(Stats(**share), seen=seen, kept=kept, delivered=samples)
