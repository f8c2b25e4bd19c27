"""What every recording's Stats must satisfy."""


def assert_accounted(recording, *, seen=None):
    stats = recording.stats
    assert stats.seen == stats.kept + stats.filtered + stats.gated + stats.consumed
    assert (stats.kept, stats.delivered, stats.lost) == (len(recording), len(recording), 0)
    assert seen in (None, stats.seen)
