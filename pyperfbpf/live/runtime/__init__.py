"""The parts of a running Profiler: those that its events share, and a `Sampler` for each event."""
