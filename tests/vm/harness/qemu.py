"""Boots one guest, with no network, and waits for it."""

import os
import re
import select
import subprocess
import threading
import time
from pathlib import Path

from tests.vm.harness import arm64, compilers, image, kernels

#: Longer than a test's own timeout, which tells more.
SILENCE = 360
# numpy needs x86-64-v2. perf decodes IBS only in files from AMD machines.
_X86_CPU = "qemu64,vendor=AuthenticAMD,family=25,+ssse3,+sse4.1,+sse4.2,+popcnt,+cx16,+lahf-lm,pmu=off"
_KERNEL_OPTIONS = "quiet loglevel=3 panic=-1 oops=panic mitigations=off ibt=off nowatchdog no_timer_check"
_KERNEL_OPTIONS += " tsc=reliable init_on_alloc=0"  # for speed under emulation

#: Setting this ends every guest.
interrupted = threading.Event()


def run_guest(row, command, folder, output, *, silence=SILENCE):
    """The exit status of `command` in the guest. It leaves its results in `folder`/exchange."""
    exchange = folder / "exchange"
    exchange.mkdir(exist_ok=True)
    image.write_initramfs(row, command, folder / "initramfs")
    sysroot = arm64.sysroot() if row.arch == "arm64" else None
    argv = _command_line(row, folder / "initramfs", exchange)
    with subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as qemu:
        try:
            ended = attend(qemu.stdout.fileno(), output, silence, lambda: compilers.serve(exchange, sysroot))
        finally:
            qemu.kill()
    status = exchange / "status"
    if status.exists() and status.read_text():
        return int(status.read_text())
    reason = "stopped before its job did" if ended else f"was silent for {silence} s, and was ended"
    output.write(f"\nmatrix: the {row.name} guest {reason}\n".encode())
    return 1


def attend(console, output, silence, serve):
    """Copies the console until it closes (True) or hangs (False)."""
    heard = time.monotonic()
    while time.monotonic() - heard < silence:
        if interrupted.is_set():
            return True
        serve()
        if select.select([console], [], [], 0.05)[0]:
            text = os.read(console, 65536)
            if not text:
                return True
            output.write(text.replace(b"\r", b""))
            output.flush()
            heard = time.monotonic()
    return False


def _command_line(row, initramfs, exchange):
    if row.arch == "arm64":
        argv = ["qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a72"]
        console = "ttyAMA0"
    else:
        argv = ["qemu-system-x86_64", "-cpu", f"{_X86_CPU},model={row.cpu_model}"]
        console = "ttyS0"
    # With a thread for each CPU, QEMU can run stale code while the kernel patches itself, which panics it; and
    # on a busy host the threads spin, waiting for each other.
    argv += ["-accel", "kvm" if row.arch == "amd64" and _has_kvm() else "tcg,thread=single"]
    argv += ["-m", "3G", "-smp", "8"]  # of which three come online
    argv += ["-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot"]
    argv += ["-kernel", kernels.kernel(row) / "vmlinuz", "-initrd", initramfs]
    argv += [
        "-append",
        f"console={console} maxcpus=3 {_KERNEL_OPTIONS}",
        *_share("exchange", exchange, writable=True),
    ]
    for index, (inside, outside) in enumerate(image.shares(row).items()):
        # The arm64 system is our own, and only a guest can fill its bytecode caches.
        argv += _share(f"share{index}", outside, writable=inside != outside)
    return argv


def _share(tag, folder, *, writable):
    path = str(folder).replace(",", ",,")
    access = "" if writable else ",readonly=on"
    return ["-virtfs", f"local,path={path},mount_tag={tag},security_model=none,multidevs=remap{access}"]


def _has_kvm():
    virtualises = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    return bool(virtualises) and os.access("/dev/kvm", os.R_OK | os.W_OK)
