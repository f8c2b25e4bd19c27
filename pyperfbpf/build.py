"""Compiles BPF C into CO-RE objects, when a package is built.

This module uses the standard library alone: our own setup.py runs it before anything is installed.
"""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pyperfbpf.errors import BpfError, UsageError, printable

__all__ = ["compile_bpf"]

_PACKAGE = Path(__file__).parent
_ARCHITECTURES = {"x86_64": "x86", "aarch64": "arm64"}

# What a build needs, and the packages that hold it on Debian and on Fedora.
_PACKAGES = {
    "clang": ("clang", "clang"),
    "a C compiler": ("gcc", "gcc"),
    "Python.h": ("python3-dev", "python3-devel"),
    "linux/bpf.h": ("linux-libc-dev", "kernel-headers"),
    "bpf/bpf_helpers.h": ("libbpf-dev", "libbpf-devel"),
    "elfutils/libdwfl.h": ("libdw-dev", "elfutils-devel"),
    "gelf.h": ("libelf-dev", "elfutils-libelf-devel"),
}
_BPF_HEADERS = ("linux/bpf.h", "bpf/bpf_helpers.h")


def compile_bpf(
    source: str | os.PathLike[str], output: str | os.PathLike[str] | None = None, *, flags: Sequence[str] = ()
) -> Path:
    """Compiles `source` against pyperfbpf.h, and gives the object's path: by default x.bpf.o for x.bpf.c.

    `flags` go to the compiler, which is $CLANG or clang. Its warnings go to stderr; its errors are in the
    BpfError, whole, and leave an older `output` as it was.
    """
    source = Path(source)
    if not source.is_file():
        raise UsageError(f"there is no source file {printable(str(source))}.")
    target = source.with_suffix(".o") if output is None else Path(output)
    if target.is_dir() or target.suffix in (".c", ".h") or (target.exists() and target.samefile(source)):
        raise UsageError(f"the object cannot replace {printable(str(target))}. Name a file that ends in .o.")
    if isinstance(flags, str):
        flags = shlex.split(flags)
    if not shutil.which(_clang()[0]):
        raise BpfError(_install_advice(["clang", *_missing_headers(["cc"], _BPF_HEADERS)]))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            fresh = Path(folder, "object.o").absolute()
            _compile(source, fresh, flags)
            if target.exists() and not target.is_file():  # such as /dev/null, which must stay what it is
                target.write_bytes(fresh.read_bytes())
            else:
                fresh.replace(target)
    except OSError as error:
        raise UsageError(f"cannot write {printable(str(target))}: {error.strerror}.") from None
    return target


def _compile(source: Path, output: Path, flags: Sequence[str]) -> None:
    machine = platform.machine()
    # A wheel holds vendor/ inside the package; a checkout, beside it.
    vendor = _PACKAGE / "vendor" if (_PACKAGE / "vendor").is_dir() else _PACKAGE.parent / "vendor"
    result = _run(
        *_clang(),
        *("-target", "bpf", "-mcpu=v3", "-O2", "-g", "-Wall", "-Wextra"),
        f"-D__TARGET_ARCH_{_ARCHITECTURES.get(machine, machine)}",
        *flags,
        *(f"-I{_PACKAGE / 'include'}", f"-I{vendor}"),
        *("-idirafter", f"/usr/include/{machine}-linux-gnu"),  # where Debian keeps asm/types.h
        *("-x", "c", "-c", os.path.join(".", source) if str(source)[0] in "-@" else str(source)),
        *("-o", str(output)),
    )
    if result.returncode:
        if missing := _missing_headers(_clang(), _BPF_HEADERS):
            raise BpfError(_install_advice(missing), result.stdout)
        raise BpfError(f"cannot compile {printable(str(source))}:\n{result.stdout.rstrip()}", result.stdout)
    sys.stderr.write(result.stdout)
    # -g is for BTF. The DWARF that comes with it is most of the file, and nothing reads it.
    if strip := shutil.which("llvm-strip"):
        _run(strip, "-g", str(output))


def _clang() -> list[str]:
    return shlex.split(os.environ.get("CLANG", "")) or ["clang"]


def _run(*command: str, text: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, input=text, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="backslashreplace"
    )


def _missing_headers(compiler: Sequence[str], headers: Sequence[str]) -> list[str]:
    if not shutil.which(compiler[0]):
        return [header for header in headers if not Path("/usr/include", header).exists()]
    probe = "".join(f'#if !__has_include(<{header}>)\n"{header}"\n#endif\n' for header in headers)
    found = _run(*compiler, "-E", "-x", "c", "-", text=probe).stdout
    return [header for header in headers if f'"{header}"' in found]


def _install_advice(missing: Sequence[str]) -> str:
    debian, fedora = (" ".join(names) for names in zip(*(_PACKAGES[need] for need in missing), strict=True))
    needs = ", ".join(_clang()[0] if need == "clang" else need for need in missing)
    return (
        f"the build needs what this machine lacks: {needs}. To install it:\n"
        f"    Debian, Ubuntu:  sudo apt install {debian}\n"
        f"    Fedora, RHEL:    sudo dnf install {fedora}"
        + ("\nSet CLANG if your clang has another name." if "clang" in missing else "")
    )
