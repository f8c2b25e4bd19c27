"""Builds the cffi extension and the BPF objects."""

import contextlib
import filecmp
import hashlib
import importlib
import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cffi
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

HEADERS = [*sorted(Path("csrc/cdef").glob("*.h")), *sorted(Path("csrc").glob("*.h"))]
BPF_SOURCES = sorted(Path("csrc/bpf").glob("*.bpf.c"))
WARNINGS = ["-Wall", "-Wextra", *(["-Werror"] if os.environ.get("CI") else [])]
#: A wheel keeps to the stable ABI, so that one serves every Python from 3.10. Free-threaded builds have no such ABI.
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")


def import_builder():
    """pyperfbpf.build, without the package's __init__, which needs the extension that we are building.

    The empty package stays in place, because setuptools goes on to import our entry points if we are installed.
    """
    package = sys.modules["pyperfbpf"] = types.ModuleType("pyperfbpf")
    package.__path__ = [str(Path("pyperfbpf").absolute())]
    return importlib.import_module("pyperfbpf.build")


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
    ffi = cffi.FFI()
    includes = []
    for header in HEADERS:
        text = header.read_text()
        ours = header.parent.name == "csrc"
        includes += [f'#include "{header.name}"'] if ours else re.findall(r"(?m)^#include.*", text)
        # Each header stands alone, so two may declare the same function.
        ffi.cdef(re.sub(r"(?m)^#(include|pragma).*", "", text), override=True)
    ffi.set_source("pyperfbpf._native", "\n".join(includes))
    return ffi


def digest(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest() if Path(path).exists() else None


class Product:
    """A file that the build makes, with a note beside it of the command and the files that made it.

    It is made again only if one of those has changed. Files are compared by content, since git changes
    their times whenever it switches branches.
    """

    def __init__(self, path, command):
        self.path, self.command = path, [*map(str, command), os.path.realpath(shutil.which(command[0]) or "")]
        self.note, self.depfile = Path(f"{path}.json"), Path(f"{path}.d")
        #: These flags have a compiler list the files that it reads.
        self.flags = ["-MD", "-MF", str(self.depfile)]

    def is_current(self):
        if not (self.path.exists() and self.note.exists()):
            return False
        command, inputs = json.loads(self.note.read_text())
        return command == self.command and all(digest(name) == known for name, known in inputs.items())

    @contextlib.contextmanager
    def making(self, *inputs):
        """Surrounds the command that makes the file."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        for outdated in (self.note, self.path):
            outdated.unlink(missing_ok=True)
        yield
        listed = (
            self.depfile.read_text().replace("\\\n", "").partition(": ")[2] if self.depfile.exists() else ""
        )
        names = [
            *map(str, inputs),
            *(name.replace("\\ ", " ") for name in re.findall(r"(?:\\ |\S)+", listed)),
        ]
        # Our own files go by relative names, so that the note holds in a copy of the project too.
        names = [name.removeprefix(f"{Path.cwd()}/") for name in names]
        self.note.write_text(json.dumps([self.command, {name: digest(name) for name in names}]))


class BuildExtension(build_ext):
    def finalize_options(self):
        if STABLE_ABI and "bdist_wheel" in self.distribution.commands:
            for extension in self.distribution.ext_modules:
                extension.py_limited_api = True
                extension.extra_compile_args.append("-DPy_LIMITED_API=0x030A0000")
        super().finalize_options()
        self.work = Path(self.build_temp)
        if self.editable_mode:  # pip's own folder is gone afterwards, and the next build would start over
            self.work = Path(f"build/temp.{self.plat_name}-{sys.implementation.cache_tag}")

    def run(self):
        check_tools()
        self.destination = Path(self.get_ext_fullpath("pyperfbpf._native"))
        super().run()

    def copy_extensions_to_source(self):
        """There is nothing left to copy, because `build_extension` writes straight to the destination."""

    def build_extension(self, extension):
        if self.force:
            for note in self.work.rglob("*.json"):
                note.unlink()
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            try:
                programs = [pool.submit(self.compile_bpf, source) for source in BPF_SOURCES]
                jobs = [pool.submit(self.compile_c, extension, source) for source in extension.sources]
                jobs.append(pool.submit(lambda: self.compile_c(extension, self.generate_bindings())))
                products = [job.result() for job in programs]
                products.append(self.link(extension, [job.result() for job in jobs]))
            except builder.BpfError as error:
                sys.exit(f"pyperfbpf: {error}")
            finally:
                pool.shutdown(cancel_futures=True)
        self.destination.parent.mkdir(parents=True, exist_ok=True)
        for product in products:
            placed = self.destination.with_name(product.name)
            if not (placed.exists() and filecmp.cmp(product, placed, shallow=False)):
                placed.unlink(missing_ok=True)  # a running process may have the old file mapped
                shutil.copy(product, placed)

    def compile_bpf(self, source):
        product = Product(self.work / f"{source.stem}.o", [*builder._clang(), *WARNINGS])
        if not product.is_current():
            with product.making("pyperfbpf/build.py"):
                builder.compile_bpf(source, product.path, flags=[*WARNINGS, *product.flags])
        return product.path

    def generate_bindings(self):
        product = Product(self.work / "_native.c", ["cffi", cffi.__version__, *HEADERS])
        if not product.is_current():
            with product.making("setup.py", *HEADERS):
                bindings().emit_c_code(str(product.path))
        return str(product.path)

    def compile_c(self, extension, source):
        flags = [*(f"-I{folder}" for folder in extension.include_dirs), *extension.extra_compile_args]
        [path] = self.compiler.object_filenames([source], output_dir=str(self.work))
        product = Product(Path(path), [*self.compiler.compiler_so, *flags])
        if not product.is_current():
            with product.making():
                self.compiler.compile([source], str(self.work), extra_postargs=[*flags, *product.flags])
        return path

    def link(self, extension, objects):
        command = [*self.compiler.linker_so, *objects, *extension.libraries]
        product = Product(self.work / self.destination.name, command)
        if not product.is_current():
            with product.making(*objects):
                self.compiler.link_shared_object(objects, str(product.path), libraries=extension.libraries)
        return product.path


class BuildPython(build_py):
    def run(self):
        super().run()
        if not self.editable_mode:  # pyperfbpf.h includes these, so users' programs need them too
            self.copy_tree("vendor", str(Path(self.build_lib, "pyperfbpf/vendor")))


setup(
    cmdclass={"build_ext": BuildExtension, "build_py": BuildPython},
    options={"bdist_wheel": {"py_limited_api": "cp310"}} if STABLE_ABI else {},
    ext_modules=[
        Extension(
            "pyperfbpf._native",
            sorted(map(str, Path("csrc").glob("*.c"))),
            include_dirs=["csrc"],
            depends=list(map(str, [*HEADERS, *sorted(Path("csrc/private").glob("*.h"))])),
            libraries=["bpf", "dw", "elf"],
            extra_compile_args=["-O2", *WARNINGS],
        )
    ],
)
