"""tcpdump for perf samples: say which ones you want, and the kernel drops the rest before they cost anything."""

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
