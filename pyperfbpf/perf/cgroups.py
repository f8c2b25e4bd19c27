"""Cgroups of the hierarchy that has the perf_event controller. A cgroup's id is its folder's inode number."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from pyperfbpf.errors import TargetError, printable
from pyperfbpf.perf.sideband import CgroupName, Sideband


def cgroup_folder(path: str) -> str:
    """`path` is the folder itself, or its name below the hierarchy's root, as /proc/PID/cgroup has it."""
    root = _root()
    for folder in (os.path.abspath(path), os.path.normpath(f"{root}/{path}")):
        if f"{folder}/".startswith(f"{root}/") and os.path.isdir(folder):
            return folder
    raise TargetError(f"there is no cgroup `{printable(path)}`. Name a folder of {printable(root)}.")


def cgroup_names() -> list[Sideband]:
    names: list[Sideband] = []
    with suppress(TargetError):
        root = _root()
        for folder, _, _ in os.walk(root):
            with suppress(FileNotFoundError):
                names.append(CgroupName(0, os.stat(folder).st_ino, folder.removeprefix(root) or "/"))
    return names


def _root() -> str:
    """Version 2 has the controller unless version 1 has taken it."""
    mounts = [line.split() for line in os.fsdecode(Path("/proc/mounts").read_bytes()).splitlines()]
    old = [m[1] for m in mounts if m[2] == "cgroup" and "perf_event" in m[3].split(",")]
    roots = old or [m[1] for m in mounts if m[2] == "cgroup2"]
    if not roots:
        raise TargetError("no cgroup hierarchy is mounted. Try `mount -t cgroup2 none /sys/fs/cgroup`.")
    return roots[0]
