"""Filter perf samples in the Linux kernel."""
