"""An arm64 system with Python for a guest, and pyperfbpf's extension cross-compiled for it."""

import hashlib
import importlib.metadata
import os
import re
import sys

from tests.support import ROOT
from tests.vm.harness import debian
from tests.vm.harness.cache import cached, run
from tests.vm.harness.rows import BOOKWORM

PYTHON = "/usr/bin/python3.11"
_PACKAGES = (
    *("python3", "libpython3.11-dev", "libbpf-dev", "libdw-dev", "libelf-dev", "libstdc++6"),
    *("busybox-static", "bash", "dash", "coreutils", "util-linux", "mount", "grep", "sed"),
)
_TEST_TOOLS = ("pytest", "pytest-timeout", "pyarrow", "setuptools")


def sysroot():
    dependencies = re.search(r"(?ms)^dependencies = \[(.*?)^\]", (ROOT / "pyproject.toml").read_text())[1]
    wheels = [*re.findall(r'"(.+?)"', dependencies), *_TEST_TOOLS]
    # The extension's C comes from the host's cffi, and needs a run time at least as new.
    wheels.append(f"cffi>={importlib.metadata.version('cffi')}")

    def fill(root):
        with debian.archive(BOOKWORM, "arm64") as archive:
            archive.unpack_with_dependencies(_PACKAGES, root, BOOKWORM[0])
        platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 37)]
        platforms.append("--platform=manylinux2014_aarch64")
        target = f"--target={root}/usr/local/lib/python3.11/dist-packages"
        pip = [sys.executable, "-m", "pip", "install", "--only-binary=:all:", "--python-version=3.11"]
        run(*pip, *platforms, target, *wheels)

    return cached(f"arm64-{hashlib.sha256(repr((_PACKAGES, wheels)).encode()).hexdigest()[:12]}", fill)


def build_extension(checkout):
    """Adds the extension for arm64 to a copy of the checkout. The BPF objects serve both architectures."""
    root = sysroot()
    environment = {
        "CC": "aarch64-linux-gnu-gcc",
        "LDSHARED": f"aarch64-linux-gnu-gcc -shared --sysroot={root}",
        "CFLAGS": f"-I{root}/usr/include/python3.11 -idirafter {root}/usr/include",
        "SETUPTOOLS_EXT_SUFFIX": ".cpython-311-aarch64-linux-gnu.so",
    }
    build = [sys.executable, "setup.py", "-q", "build_ext", "--inplace", "--force"]
    run(*build, cwd=checkout, env=os.environ | environment)
