"""Cgroups of the hierarchy that has the perf_event controller. A cgroup's id is its folder's inode number."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from pyperfbpf.errors import TargetError, printable
from pyperfbpf.perf.attr import DUMMY, Attr, Flag, Type
from pyperfbpf.perf.cpus import online_cpus
from pyperfbpf.perf.sideband import CgroupName, Sideband
from pyperfbpf.perf.syscall import PID_CGROUP, open_event

_IDLE = Attr(Type.SOFTWARE, DUMMY, flags=Flag.DISABLED)


def cgroup_folder(path: str) -> str:
    """`path` is the folder itself, or its name below the hierarchy's root, as /proc/PID/cgroup has it."""
    root = _root()
    for folder in (os.path.abspath(path), os.path.normpath(f"{root}/{path}")):
        if f"{folder}/".startswith(f"{root}/") and os.path.isdir(folder):
            return folder
    raise TargetError(f"there is no cgroup `{printable(path)}`. Name a folder of {printable(root)}.")


def sampled_cgroup(path: str) -> str:
    """Returns a cgroup's folder, after checking that it has the perf_event controller.

    Without that, the samples of its tasks would name one of its ancestors.
    """
    folder = cgroup_folder(path)
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.close(open_event(_IDLE, fd, online_cpus()[0], flags=PID_CGROUP))
    except FileNotFoundError:
        raise TargetError(
            f"the cgroup `{printable(path)}` has no perf_event controller, which cgroups get only once some "
            f"controller is enabled. Try `echo +pids > {printable(_root())}/cgroup.subtree_control`."
        ) from None
    except OSError:
        pass  # opening the real event explains any other refusal
    finally:
        os.close(fd)
    return folder


def cgroup_names() -> list[Sideband]:
    names: list[Sideband] = []
    with suppress(TargetError):
        root = _root()
        for folder, _, _ in os.walk(root):
            with suppress(FileNotFoundError):
                names.append(CgroupName(0, os.stat(folder).st_ino, folder.removeprefix(root) or "/"))
    return names


def _root() -> str:
    """Finds the hierarchy with the perf_event controller. That is version 2, unless version 1 has taken it."""
    mounts = [line.split() for line in os.fsdecode(Path("/proc/mounts").read_bytes()).splitlines()]
    old = [m[1] for m in mounts if m[2] == "cgroup" and "perf_event" in m[3].split(",")]
    roots = old or [m[1] for m in mounts if m[2] == "cgroup2"]
    if not roots:
        raise TargetError("no cgroup hierarchy is mounted. Try `mount -t cgroup2 none /sys/fs/cgroup`.")
    return roots[0]
