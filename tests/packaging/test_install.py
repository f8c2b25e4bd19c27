import json
import mmap
import os
import subprocess
import sys
import zipfile

import pytest

from tests.packaging.tools import Venv
from tests.support import ROOT, workload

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


def test_the_wheel_runs_the_main_job(wheels, tmp_path):
    venv = Venv(tmp_path, wheels).install("pyperfbpf")
    check_main_job(venv)
    venv.run(
        "pyperfbpf", "record", "-e", "page-faults", "-c", "1", "--where", "user", "--", workload("retouch.c")
    )
    assert (tmp_path / "perf.data").read_bytes().startswith(b"PERFILE2")


def test_an_install_from_git_runs_the_main_job(repository, wheels, tmp_path):
    check_main_job(Venv(tmp_path, wheels).install(f"git+{repository.as_uri()}"))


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
