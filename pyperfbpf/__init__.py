"""tcpdump for perf samples: say which ones you want, and the kernel drops the rest before they cost anything."""

# Each name is imported when it is first used, so that a program which only sets labels never pays for numpy.
# Type checkers read the imports below, and the table at the end says the same to `__getattr__`.
TYPE_CHECKING = False  # Importing `typing` for it would double the time that this package takes to import.
if TYPE_CHECKING:
    from pyperfbpf.analysis.samples import Samples
    from pyperfbpf.bpf.object import BpfObject
    from pyperfbpf.errors import (
        BpfError,
        Error,
        EventError,
        FilterError,
        FormatError,
        PrivilegeError,
        TargetError,
        UnsupportedError,
    )
    from pyperfbpf.joining import concat
    from pyperfbpf.labels import label
    from pyperfbpf.live.features import features
    from pyperfbpf.live.gates.gate import Gate
    from pyperfbpf.live.planning.events import Event
    from pyperfbpf.live.profiler import Profiler, record
    from pyperfbpf.live.sources.call import Call
    from pyperfbpf.live.sources.watchpoint import Watchpoint
    from pyperfbpf.live.targets.command import Command
    from pyperfbpf.live.targets.machine import Cgroup, System
    from pyperfbpf.live.targets.named import Named
    from pyperfbpf.live.targets.process import Process, Thread
    from pyperfbpf.recording import Recording, load
    from pyperfbpf.samples.stats import Stats
    from pyperfbpf.symbolizer import Symbolizer

__version__ = "0.1.0"

__all__ = [
    "BpfError",
    "BpfObject",
    "Call",
    "Cgroup",
    "Command",
    "Error",
    "Event",
    "EventError",
    "FilterError",
    "FormatError",
    "Gate",
    "Named",
    "PrivilegeError",
    "Process",
    "Profiler",
    "Recording",
    "Samples",
    "Stats",
    "Symbolizer",
    "System",
    "TargetError",
    "Thread",
    "UnsupportedError",
    "Watchpoint",
    "concat",
    "features",
    "label",
    "load",
    "record",
]

_HOMES = {
    "BpfError": "errors",
    "BpfObject": "bpf.object",
    "Call": "live.sources.call",
    "Cgroup": "live.targets.machine",
    "Command": "live.targets.command",
    "Error": "errors",
    "Event": "live.planning.events",
    "EventError": "errors",
    "FilterError": "errors",
    "FormatError": "errors",
    "Gate": "live.gates.gate",
    "Named": "live.targets.named",
    "PrivilegeError": "errors",
    "Process": "live.targets.process",
    "Profiler": "live.profiler",
    "Recording": "recording",
    "Samples": "analysis.samples",
    "Stats": "samples.stats",
    "Symbolizer": "symbolizer",
    "System": "live.targets.machine",
    "TargetError": "errors",
    "Thread": "live.targets.process",
    "UnsupportedError": "errors",
    "Watchpoint": "live.sources.watchpoint",
    "concat": "joining",
    "features": "live.features",
    "label": "labels",
    "load": "recording",
    "record": "live.profiler",
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        from importlib import import_module, util

        if name in _HOMES:
            globals()[name] = found = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
            return found
        if name.isidentifier() and not name.startswith("_") and util.find_spec(f"{__name__}.{name}"):
            return import_module(f"{__name__}.{name}")  # as in `pb.errors.UsageError`
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
