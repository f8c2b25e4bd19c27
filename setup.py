"""Builds the cffi extension and the BPF objects."""

import importlib
import os
import re
import shlex
import shutil
import sys
import sysconfig
import types
from pathlib import Path

from cffi import FFI
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

HEADERS = [*sorted(Path("csrc/cdef").glob("*.h")), *sorted(Path("csrc").glob("*.h"))]
BPF_SOURCES = sorted(Path("csrc/bpf").glob("*.bpf.c"))
WARNINGS = ["-Wall", "-Wextra", *(["-Werror"] if os.environ.get("CI") else [])]


def import_builder():
    """pyperfbpf.build, without the package's __init__, which needs the extension that we are building."""
    package = sys.modules["pyperfbpf"] = types.ModuleType("pyperfbpf")
    package.__path__ = [str(Path("pyperfbpf").absolute())]
    try:
        return importlib.import_module("pyperfbpf.build")
    finally:
        del sys.modules["pyperfbpf"]


builder = import_builder()


def check_tools():
    """Names everything that is missing at once, before a compiler trips over the first."""
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    compiler += shlex.split(f"{os.environ.get('CPPFLAGS', '')} {os.environ.get('CFLAGS', '')}")
    present = {
        "clang": shutil.which(builder._clang()[0]),
        "a C compiler": shutil.which(compiler[0]),
        "Python.h": Path(sysconfig.get_path("include"), "Python.h").exists(),
    }
    missing = [need for need, found in present.items() if not found]
    missing += builder._missing_headers(compiler, [*builder._BPF_HEADERS, "elfutils/libdwfl.h", "gelf.h"])
    if missing:
        sys.exit(f"pyperfbpf: {builder._install_advice(missing)}")


def bindings():
    """csrc/cdef/*.h declare other people's C to cffi; our own headers serve as they are."""
    ffi = FFI()
    includes = []
    for header in HEADERS:
        text = header.read_text()
        ours = header.parent.name == "csrc"
        includes += [f'#include "{header.name}"'] if ours else re.findall(r"(?m)^#include.*", text)
        # Each header stands alone, so two may declare the same function.
        ffi.cdef(re.sub(r"(?m)^#(include|pragma).*", "", text), override=True)
    ffi.set_source("pyperfbpf._native", "\n".join(includes))
    return ffi


class BuildExtension(build_ext):
    def run(self):
        check_tools()
        package = Path(self.get_ext_fullpath("pyperfbpf._native")).parent
        for source in BPF_SOURCES:
            try:
                builder.compile_bpf(source, package / f"{source.stem}.o", flags=WARNINGS)
            except builder.BpfError as error:
                sys.exit(f"pyperfbpf: {error}")
        super().run()

    def build_extension(self, extension):
        generated = Path(self.build_temp, "_native.c")
        generated.parent.mkdir(parents=True, exist_ok=True)
        bindings().emit_c_code(str(generated))
        written = extension.sources
        extension.sources = [*written, str(generated)]
        try:
            super().build_extension(extension)
        finally:
            extension.sources = written  # or the manifest would list the generated file


class BuildPython(build_py):
    def run(self):
        super().run()
        if not self.editable_mode:  # pyperfbpf.h includes these, so users' programs need them too
            self.copy_tree("vendor", str(Path(self.build_lib, "pyperfbpf/vendor")))


setup(
    cmdclass={"build_ext": BuildExtension, "build_py": BuildPython},
    ext_modules=[
        Extension(
            "pyperfbpf._native",
            sorted(map(str, Path("csrc").glob("*.c"))),
            include_dirs=["csrc"],
            depends=list(map(str, HEADERS)),
            libraries=["bpf", "dw", "elf"],
            extra_compile_args=["-O2", *WARNINGS],
        )
    ],
)
