"""Installs a wheel and runs the demo in a root with nothing but Python and the libraries that manylinux promises.

As root: `python -m tests.packaging.clean_root WHEEL [PYTHON-VERSION...]`. It downloads each Python from
conda-forge and our dependencies from the package index, which is why it is not among the tests.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.packages import conda
from tests.packaging.tools import run

_SYSTEM_PACKAGES = ("libc6", "libgcc-s1", "libstdc++6", "zlib1g")
_MOUNT_AND_RUN = """
root=$1 python=$2; shift 2
mount --bind "$python" "$root/python" && mount -o remount,bind,ro "$root/python"
mount -t proc proc "$root/proc" && mount --rbind /sys "$root/sys" && mount --rbind /dev "$root/dev"
exec env -i PATH=/venv/bin "$(command -v chroot)" "$root" "$@"
"""


def check(wheel, version, root):
    python = conda(f"python={version}")
    for folder in ("python", "proc", "sys", "dev", "tmp"):
        (root / folder).mkdir()
    for name in run("dpkg-query", "-L", *_SYSTEM_PACKAGES).splitlines():
        if ".so" in name and "gconv" not in name and Path(name).is_file():
            (root / name[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(name, root / name[1:])
    unwanted = ("libbpf*", "libdw*", "libelf*", "cc", "*gcc", "clang*")
    assert not [path for pattern in unwanted for top in (root, python) for path in top.glob(f"*/{pattern}")]

    def inside(*command):
        return run("unshare", "--mount", "sh", "-ec", _MOUNT_AND_RUN, "sh", root, python, *command)

    run(python / "bin/python", "-m", "pip", "download", "--only-binary=:all:", "-d", root / "wheels", wheel)
    inside("/python/bin/python", "-m", "venv", "--without-pip", "/venv")
    offline = ("--no-index", "--no-compile", "--find-links", "/wheels")
    inside(
        "/python/bin/python", "-m", "pip", "--python", "/venv/bin/python", "install", *offline, "pyperfbpf"
    )
    print(inside("python", "-V"), inside("pyperfbpf", "demo"), sep="", flush=True)
    assert (root / "pyperfbpf-demo.html").stat().st_size


if __name__ == "__main__":
    for version in sys.argv[2:] or ("3.10", "3.15"):
        with tempfile.TemporaryDirectory() as folder:
            check(Path(sys.argv[1]).absolute(), version, Path(folder))
