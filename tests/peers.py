"""perf 6.12, which tests and benchmarks compare us with. Debian's packaged perf has no BPF filter.

A test that calls `perf()` lists `perf-6.12` in tests/packages.txt, and `./dev` then builds it ahead of time.
"""

import fcntl
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pyperfbpf")

_TREE = "linux-source-6.12"
_ARCHIVE = Path(f"/usr/src/{_TREE}.tar.xz")
_PARTS = [
    "arch/arm64/tools",
    "kernel/bpf/disasm.c",
    "kernel/bpf/disasm.h",
    "scripts/bpf_doc.py",
    *(f"tools/{part}" for part in ("arch", "bpf/bpftool", "build", "include", "lib", "perf", "scripts")),
]
_LEFT_OUT = """AUXTRACE CAPSTONE JEVENTS JVMTI LIBAUDIT LIBBABELTRACE LIBCAP LIBCRYPTO LIBDEBUGINFOD LIBLLVM
    LIBNUMA LIBPERL LIBPFM4 LIBPYTHON LIBTRACEEVENT LIBUNWIND LZMA PERF_READ_VDSO32 PERF_READ_VDSOX32 SDT
    SHELLCHECK SLANG"""
_NEEDED = ("bpf_skeletons", "libelf", "libdw-dwarf-unwind", "zstd")
_BINARY = CACHE / f"perf-6.12-{os.uname().machine}" / "perf"


def missing_for_perf():
    """The Debian packages that it takes to build perf, or none once it has been built."""
    packages = ["bison", "flex", "libzstd-dev", _TREE, "make", "pkg-config", "xz-utils", "zlib1g-dev"]
    return [] if _BINARY.exists() else packages


def perf():
    """The path of perf 6.12. The first call builds it, which takes minutes; calls made meanwhile wait."""
    if not _BINARY.exists():
        _BINARY.parent.mkdir(parents=True, exist_ok=True)
        with open(_BINARY.with_name("lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _BINARY.exists():
                _build(_BINARY)
    return str(_BINARY)


def _build(binary):
    if not _ARCHIVE.exists():
        pytest.skip("building perf 6.12 needs Debian's packages of its source and tools: use ./dev test")
    print("dev: building perf 6.12", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=binary.parent) as scratch:
        _run("tar", "-xf", _ARCHIVE, "-C", scratch, *(f"{_TREE}/{part}" for part in _PARTS))
        source = Path(scratch, _TREE, "tools/perf")
        Path(scratch, _TREE, "PERF-VERSION-FILE").write_text('#define PERF_VERSION "6.12"\n')
        # The optimisation level stays perf's own, since the benchmarks time this binary.
        options = ["BUILD_BPF_SKEL=1", "WERROR=0", "EXTRA_CFLAGS=-g0"]
        options += [f"NO_{feature}=1" for feature in _LEFT_OUT.split()]
        _run("make", "-C", source, f"JOBS={len(os.sched_getaffinity(0))}", *options, "perf")
        for feature in _NEEDED:  # perf's build quietly leaves out what it finds no library for
            _run(source / "perf", "check", "feature", feature)
        (source / "perf").rename(binary)


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"building perf failed at `{' '.join(map(str, command))}`:\n{done.stderr[-4000:]}")
