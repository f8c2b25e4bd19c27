"""Finds out whether a limit or a missing capability is what stands in the way, so that errors blame the right one."""

from __future__ import annotations

import errno
import functools
import os
import resource
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

from pyperfbpf.errors import PrivilegeError

CAP_NET_ADMIN, CAP_SYS_ADMIN, CAP_PERFMON, CAP_BPF = 12, 21, 38, 39

P = ParamSpec("P")
T = TypeVar("T")


def process_status() -> dict[str, str]:
    lines = Path("/proc/self/status").read_text(errors="replace").split("\n")
    return dict(line.split(":", 1) for line in lines if line)


def in_user_namespace() -> bool:
    uid_map = Path("/proc/self/uid_map")
    return uid_map.exists() and uid_map.read_text().split() != ["0", "0", "4294967295"]


def holds(*capabilities: int) -> bool:
    """Says whether this process has all these capabilities, in a way that counts for the kernel as a whole."""
    held = int(process_status()["CapEff"], 16)
    return all(held >> capability & 1 for capability in capabilities) and not in_user_namespace()


def refusal_advice(if_unprivileged: str, *needed: int) -> str:
    """Says why the kernel gave EPERM. Someone who has the `needed` capabilities is not told to get them."""
    if in_user_namespace():
        return (
            "Capabilities do not count in a user namespace, such as a rootless container's. Run on the host."
        )
    if not holds(*needed):
        return if_unprivileged
    seccomp = "a seccomp filter, " if int(process_status().get("Seccomp", 0)) else ""
    return (
        f"This process has the capabilities, so the kernel itself forbids it: by {seccomp}lockdown, SELinux, "
        "AppArmor, or the way that it was built. `dmesg` may say more."
    )


def forbids_reading_the_kernel() -> bool:
    """Whether lockdown may be at its highest level. In a container, the file that says so is often out of reach."""
    try:
        return "[confidentiality]" in Path("/sys/kernel/security/lockdown").read_text()
    except OSError:
        return holds(CAP_BPF, CAP_PERFMON)


def out_of_descriptors(code: int | None = errno.EMFILE) -> PrivilegeError:
    if code == errno.ENFILE:
        return PrivilegeError("the whole system is out of file descriptors. Raise the sysctl fs.file-max.")
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return PrivilegeError(f"out of file descriptors, at the limit of {limit}. Raise `ulimit -n`.")


def shortage_behind(error: BaseException) -> PrivilegeError | None:
    """Returns the error to raise instead, if this one came of running out of descriptors but blames another thing."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, PrivilegeError):
        if isinstance(cause, OSError) and cause.errno in (errno.EMFILE, errno.ENFILE):
            return out_of_descriptors(cause.errno)
        # What was being handled when we were called is the caller's own affair, and has another traceback.
        cause = cause.__cause__ or (cause.__context__ if cause.__suppress_context__ else None)
    return None


def explains_shortage(function: Callable[P, T]) -> Callable[P, T]:
    """Marks an entry to the library. Any step behind it can run out of descriptors, even an import."""

    @functools.wraps(function)
    def explained(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            if shortage := shortage_behind(error):
                raise shortage from error
            raise

    return explained


@explains_shortage
def require_descriptors(count: int) -> None:
    """Fails unless this many more can be opened.

    It comes before work that would draw a wrong conclusion from a failure to open one. libbpf, for example,
    concludes that the kernel lacks a feature, and remembers that for the life of the process.
    """
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    in_use = sum(int(fd) < limit for fd in os.listdir("/proc/self/fd")) - 1  # the listing took one
    if in_use + count > limit:
        raise out_of_descriptors()
