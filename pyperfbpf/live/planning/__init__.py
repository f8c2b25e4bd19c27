"""From a Profiler's arguments to one frozen `Plan`. Nothing here leaves anything open."""
