"""Other people's packages, built with `bpf_objects`."""

import json
import mmap
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from pyperfbpf.build import compile_bpf
from tests.packaging.tools import Venv, pip, run
from tests.support import ROOT, workload

WHERE = ("--json", "--where", "addr in 0x10000000..0x20000000")


def check_exact(report, pages_per_process):
    result = json.loads(report)
    found = {(usage["bytes"] // mmap.PAGESIZE, usage["faults"]) for usage in result["processes"]}
    assert found == set(zip(pages_per_process, (250, 30), strict=True))
    stats = result["stats"]
    assert (stats["consumed"], stats["kept"], result["uncounted"]) == (280, 0, 0)
    assert stats["seen"] == 280 + stats["filtered"]


@pytest.mark.kernel
def test_the_examples_object_runs_on_this_kernel(tmp_path):
    package = shutil.copytree(ROOT / "examples/workingset/workingset", tmp_path / "workingset")
    compile_bpf(package / "touch.bpf.c", flags=["-Werror"])
    search = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    check_exact(run(sys.executable, "-m", "workingset", *WHERE, workload("retouch.c"), env=search), (200, 30))


def test_the_example_builds_installs_and_is_exact(repository, wheels, tmp_path):
    project = shutil.copytree(repository / "examples/workingset", tmp_path / "project")
    pip("wheel", "--no-deps", "--no-index", "--find-links", wheels, "-w", tmp_path, project)
    [wheel] = tmp_path.glob("workingset-1.0-py3-none-linux_*.whl")
    venv = Venv(tmp_path / "venv", wheels).install(wheel)
    check_exact(venv.run("workingset", *WHERE, workload("retouch.c")), (200, 30))
    large_blocks = ("--block", str(64 * mmap.PAGESIZE))
    check_exact(venv.run("workingset", *WHERE, *large_blocks, workload("retouch.c")), (256, 64))


@pytest.fixture(scope="module")
def builder(wheels, tmp_path_factory):
    return Venv(tmp_path_factory.mktemp("builder"), wheels).install("pyperfbpf", "setuptools")


@pytest.fixture
def project(tmp_path):
    """In the src layout, with its program in a folder that is no package, and a header of its own."""
    for name, text in {
        "setup.py": 'import setuptools; setuptools.setup(name="deep", bpf_objects=["src/deep/c/x.bpf.c"])',
        "src/deep/__init__.py": "",
        "src/deep/c/answer.h": "#define ANSWER 1\n",
        "src/deep/c/x.bpf.c": '#include <pyperfbpf.h>\n#include "answer.h"\nint x = ANSWER;\n',
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def build(builder, project, hook):
    script = f"from setuptools import build_meta; build_meta.{hook}('dist')"
    command = [builder.folder / "bin/python", "-c", script]
    return subprocess.run(command, cwd=project, capture_output=True, text=True)


def test_an_sdist_has_what_its_wheel_needs(builder, project):
    assert build(builder, project, "build_sdist").returncode == 0
    run("tar", "xf", *project.glob("dist/*.tar.gz"), cwd=project)
    [unpacked] = project.glob("deep-*")
    assert build(builder, unpacked, "build_wheel").returncode == 0
    with zipfile.ZipFile(*unpacked.glob("dist/*.whl")) as wheel:
        assert wheel.read("deep/c/x.bpf.o").startswith(b"\x7fELF")


def test_an_editable_install_compiles_in_place(builder, project):
    assert build(builder, project, "build_editable").returncode == 0
    assert (project / "src/deep/c/x.bpf.o").exists()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("src/deep/c/answer.h", "", "x.bpf.c:3:9: error: use of undeclared identifier 'ANSWER'"),
        ("setup.py", 'import setuptools; setuptools.setup(bpf_objects="x.bpf.c")', "list of paths"),
        ("setup.py", 'import setuptools; setuptools.setup(bpf_objects=["x.bpf.c"])', "Move it into one"),
    ],
)
def test_mistakes_fail_the_build_with_a_message(builder, project, name, text, message):
    (project / name).write_text(text)
    result = build(builder, project, "build_wheel")
    assert result.returncode and message in result.stderr and "Traceback" not in result.stderr


def test_the_guide_shows_the_example_as_it_is():
    guide = (ROOT / "docs/programs.md").read_text()
    for name in ("workingset/touch.bpf.c", "setup.py"):
        assert (ROOT / "examples/workingset" / name).read_text() in guide
