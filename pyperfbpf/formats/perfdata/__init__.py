"""perf.data, in and out. docs/perf-data.md describes what we read and write."""
