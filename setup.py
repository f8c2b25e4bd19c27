"""Builds the cffi extension and the BPF objects."""

import re
from pathlib import Path

from cffi import FFI
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
import subprocess

HEADERS = [*sorted(Path("csrc/cdef").glob("*.h")), *sorted(Path("csrc").glob("*.h"))]


def bindings():
    """csrc/cdef/*.h declare other people's C to cffi; our own headers serve as they are."""
    ffi = FFI()
    includes = []
    for header in HEADERS:
        text = header.read_text()
        ours = header.parent.name == "csrc"
        includes += [f'#include "{header.name}"'] if ours else re.findall(r"(?m)^#include.*", text)
        ffi.cdef(re.sub(r"(?m)^#(include|pragma).*", "", text))
    ffi.set_source("pyperfbpf._native", "\n".join(includes))
    return ffi


class Build(build_ext):
    def run(self):
        Path(self.build_temp).mkdir(parents=True, exist_ok=True)
        generated = str(Path(self.build_temp, "_native.c"))
        bindings().emit_c_code(generated)
        self.extensions[0].sources.append(generated)
        super().run()
        package = Path(self.get_ext_fullpath("pyperfbpf._native")).parent
        for source in Path("csrc/bpf").glob("*.bpf.c"):
            subprocess.run(["clang", "-target", "bpf", "-mcpu=v3", "-O2", "-g", "-Wall", "-Wextra", "-D__TARGET_ARCH_x86",
                "-I/usr/include/x86_64-linux-gnu", "-Ipyperfbpf/include", "-Ivendor", "-c", source, "-o", package / f"{source.stem}.o"], check=True)


setup(
    cmdclass={"build_ext": Build},
    ext_modules=[
        Extension(
            "pyperfbpf._native",
            sorted(map(str, Path("csrc").glob("*.c"))),
            include_dirs=["csrc"],
            depends=list(map(str, HEADERS)),
            libraries=["bpf", "dw", "elf"],
            extra_compile_args=["-O2", "-Wall", "-Wextra"],
        )
    ],
)
