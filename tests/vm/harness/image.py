"""A guest's files: an initramfs with a copy of the checkout, and the host's folders that it mounts."""

import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

from tests.support import ROOT
from tests.vm.harness import arm64, compilers, kernels
from tests.vm.harness.cache import CACHE, run

_GUEST = ROOT / "tests/vm/guest"
_DATA = Path(os.environ.get("PYPERFBPF_TEST_DATA", ROOT.parent / "shared/data")).resolve()
_PASSED_ON = ("CI", "CLANG", "XDG_CACHE_HOME", "COLUMNS")


def shares(row):
    """{a folder in the guest: the host's folder that it shows}"""
    folders = [Path("/etc"), _DATA]
    if row.arch == "amd64":
        folders += [Path("/usr"), Path(sys.base_prefix), Path(sys.prefix), CACHE]
    folders = {folder for folder in folders if folder.exists()}
    same = {folder: folder for folder in sorted(folders) if not folders & set(folder.parents)}
    return same if row.arch == "amd64" else same | {Path("/usr"): arm64.sysroot() / "usr"}


def write_initramfs(row, command, path):
    """`command` runs in the checkout, with `python` on its PATH."""
    root = path.with_name("root")
    boot = root / "boot"
    checkout = root / ROOT.relative_to("/")
    _copy_checkout(checkout)
    shutil.copytree(kernels.kernel(row) / "modules", boot / "modules")
    shutil.copy(_GUEST / "init", root)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (boot / "shares").write_text("".join(f"share{i} {folder}\n" for i, folder in enumerate(shares(row))))

    if row.arch == "arm64":
        python, system = arm64.PYTHON, arm64.sysroot()
        arm64.build_extension(checkout)
    else:
        python, system = _quickest_python(root), Path("/")
    shutil.copy(system / "bin/busybox", boot)
    _write_script(boot / "bin/python", f'exec {shlex.quote(python)} "$@"')
    for tool in compilers.TOOLS:
        forward = shlex.join([python, "-IS", str(_GUEST / "compile.py"), tool])
        _write_script(boot / "bin" / tool, f'exec {forward} "$@"')
    if row.replay:
        shutil.copy(kernels.replay_module(row), boot)

    job = shlex.join(["/boot/busybox", "env", "-i", *_environment(row), *command])
    _write_script(boot / "job", f"cd {shlex.quote(str(ROOT))} && exec {job}")
    run("sh", "-c", 'find . | cpio --quiet -o -H newc -R 0:0 >"$0"', path, cwd=root)


def _quickest_python(root):
    """The guest's path of Debian's build of this Python version, with our packages; failing that, of ours.

    Debian's has libpython linked in. A Python that calls into a shared libpython makes far more indirect
    jumps, which are what QEMU emulates most slowly.
    """
    debian = Path(f"/usr/bin/python{sysconfig.get_config_var('LDVERSION')}")
    if not debian.exists():
        return sys.executable
    venv = root / "boot/venv"
    (venv / "bin").mkdir(parents=True)
    (venv / "pyvenv.cfg").write_text("home = /usr/bin\ninclude-system-site-packages = false\n")
    (venv / "bin/python").symlink_to(debian)
    (venv / "lib").symlink_to(Path(sys.prefix, "lib"))
    return "/boot/venv/bin/python"


def _copy_checkout(checkout):
    """With what was built in place, and with bytecode: compiling it is slow under emulation."""
    left_out = shutil.ignore_patterns(".git", ".venv*", ".*cache", "build", "dist", "perf.data*")
    shutil.copytree(ROOT, checkout, symlinks=True, ignore=left_out)
    # Workloads that the host has compiled already need not be compiled for the guest.
    if (ROOT / ".cache/workloads").exists():
        shutil.copytree(ROOT / ".cache/workloads", checkout / ".cache/workloads")


def _write_script(path, line):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/boot/busybox sh\n{line}\n")
    path.chmod(0o755)


def _environment(row):
    variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | {
        "PATH": "/boot/bin:/usr/local/bin:/usr/bin:/usr/sbin",
        "HOME": str(Path.home()),
        "TERM": "dumb",
        "LANG": "C.UTF-8",
        "TMPDIR": "/var/tmp",
        "PYTHONPATH": str(ROOT),
        "OPENBLAS_NUM_THREADS": "1",
        "PYPERFBPF_GUEST": row.name,
        "PYPERFBPF_TEST_DATA": str(_DATA),
        "PYPERFBPF_RESULTS": "/run/host/results.json",
    }
    if row.replay:
        variables["PYPERFBPF_REPLAY"] = "1"
    return [f"{name}={value}" for name, value in variables.items()]
