"""Benchmarks against perf, BCC, bpftrace and gdb. docs/performance.md has the method and the results."""
