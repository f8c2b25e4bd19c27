import json
import mmap
import os
import re
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.packaging.tools import Venv, run
from tests.support import ROOT, workload
from tools.portable_wheel import make_portable

MAIN_JOB = """
import json, shutil, sys
import pyperfbpf as pb
assert pb.__file__.startswith(sys.prefix) and not shutil.which("clang")
rec = pb.record("page-faults", pb.Command([sys.argv[1]]), period=1, fields=["addr"],
                where="addr in $span", params={"span": range(0x10000000, 0x20000000)})
assert rec.stats.filtered > 0 and rec.stats.seen == rec.stats.filtered + len(rec)
print(json.dumps(rec["addr"].tolist()))
"""


def check_main_job(venv):
    addresses = json.loads(venv.run("python", "-c", MAIN_JOB, workload("retouch.c")))
    pages = [*range(200), *range(50), *range(200, 230)]
    assert addresses == [0x10000000 + page * mmap.PAGESIZE for page in pages]


def test_the_wheel_holds_every_file(repository, wheels):
    def below(folder, prefix):
        files = (path for path in (repository / folder).rglob("*") if path.is_file())
        return {f"{prefix}/{path.relative_to(repository / folder)}" for path in files}

    objects = {f"pyperfbpf/{source.stem}.o" for source in (ROOT / "csrc/bpf").glob("*.bpf.c")}
    [wheel] = wheels.glob("pyperfbpf-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if name.startswith("pyperfbpf/") and name[-3:] != ".so"}
    assert objects and held == below("pyperfbpf", "pyperfbpf") | below("vendor", "pyperfbpf/vendor") | objects


def test_the_sdist_holds_the_whole_project_and_so_its_tests(repository, sdist):
    with tarfile.open(sdist) as archive:
        held = {member.name.partition("/")[2]: member for member in archive if member.isfile()}
    assert set(run("git", "ls-files", cwd=repository).splitlines()) - held.keys() == set()
    assert held["dev"].mode & 0o100


def test_the_portable_wheel_brings_its_libraries_and_runs_the_main_job(wheels, tmp_path):
    """The install from git, below, is the one that links the system's libraries."""
    [plain] = wheels.glob("pyperfbpf-*.whl")
    wheel = make_portable(plain, tmp_path / "dist")
    assert "-cp310-abi3-manylinux_" in wheel.name
    venv = Venv(tmp_path, wheels).install(wheel)
    [site] = tmp_path.glob("lib/*/site-packages")
    bundled = {library.name: library for library in (site / "pyperfbpf.libs").iterdir()}
    linked = run("ldd", site / "pyperfbpf/_native.abi3.so")
    theirs = re.findall(r"(?m)^\s(\S+) => /(?:usr/)?lib", linked)
    assert {"libc.so.6"} <= set(theirs) <= {
        "libc.so.6",
        "libm.so.6",
        "libz.so.1",
    } and "not found" not in linked
    [licences] = site.glob("pyperfbpf-*.dist-info/licenses/bundled")
    credits = dict(re.findall(r"(?m)^(\S+)  from .* see (.*)", (licences / "README.txt").read_text()))
    assert credits.keys() == bundled.keys() and all(
        (licences / name).stat().st_size for name in credits.values()
    )
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in (licences / "LGPL-3.txt").read_text()
    check_main_job(venv)
    venv.run(
        "pyperfbpf", "record", "-e", "page-faults", "-c", "1", "--where", "user", "--", workload("retouch.c")
    )
    assert (tmp_path / "perf.data").read_bytes().startswith(b"PERFILE2")


def test_an_install_from_git_runs_the_main_job(repository, wheels, tmp_path):
    check_main_job(Venv(tmp_path, wheels).install(f"git+{repository.as_uri()}"))
    [extension] = tmp_path.glob("lib/*/site-packages/pyperfbpf/_native*.so")
    assert re.search(r"libbpf\.so\.1 => /(usr/)?lib", run("ldd", extension))


def failed_build(project, folder, **environment):
    command = [sys.executable, "setup.py", "-q", "build_ext", "-b", folder, "-t", folder]
    result = subprocess.run(
        command, cwd=project, env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("environment", "packages"),
    [
        ({"CLANG": "no-such-clang"}, "clang"),
        ({"CLANG": "no-such-clang", "CC": "no-such-cc"}, "clang gcc"),
        ({"CFLAGS": "-nostdinc -Icsrc"}, "linux-libc-dev libbpf-dev libdw-dev libelf-dev"),
    ],
)
def test_one_message_names_every_missing_package(tmp_path, environment, packages):
    message = failed_build(ROOT, tmp_path, **environment)
    assert message.count("apt install") == 1 and f"apt install {packages}\n" in message


@pytest.mark.parametrize("source", ["csrc/0.c", "csrc/bpf/0.bpf.c"])
def test_a_warning_fails_the_build_in_ci(repository, tmp_path, source):
    subprocess.run(["git", "clone", "-q", repository, tmp_path / "project"], check=True)
    (tmp_path / "project" / source).write_text("int careless(int spare) { return 0; }\n")
    assert "-Werror" in failed_build(tmp_path / "project", tmp_path / "built", CI="1")
