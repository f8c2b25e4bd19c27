"""tcpdump for perf samples: say which ones you want, and the kernel drops the rest before they cost anything."""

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
from pyperfbpf.live.features import features
from pyperfbpf.live.gate import Gate
from pyperfbpf.live.named import Named
from pyperfbpf.live.profiler import Profiler, record
from pyperfbpf.live.targets import Cgroup, Command, Process, System, Thread
from pyperfbpf.live.watchpoint import Watchpoint
from pyperfbpf.recording import Recording, load
from pyperfbpf.samples.samples import Samples
from pyperfbpf.samples.stats import Stats

__version__ = "0.1.0"

__all__ = [
    "BpfError",
    "BpfObject",
    "Cgroup",
    "Command",
    "Error",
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
    "System",
    "TargetError",
    "Thread",
    "UnsupportedError",
    "Watchpoint",
    "features",
    "load",
    "record",
]
