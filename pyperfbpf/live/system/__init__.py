"""What every other part of live profiling needs from the operating system."""
