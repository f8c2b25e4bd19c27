"""CPython, as a profiler sees it from outside: its structs, its code objects and the frames that they name."""
