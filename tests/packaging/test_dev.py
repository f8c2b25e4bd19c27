"""The tools for working on the project: what `./dev test` installs, what a build redoes, and the workers."""

import os
import shutil
import subprocess
import sys

import pytest

from tests import packages
from tests.packaging.tools import run
from tests.support import ROOT


@pytest.mark.parametrize(
    ("arguments", "needed"),
    [
        ([], {"browser", "compiler", "debugger"}),
        (["-k", "docs", "--ignore", "tests/bpf"], {"browser", "compiler", "debugger"}),
        (["tests/formats/"], {"browser"}),
        (["-x", "./tests/formats/test_html.py::test_one[a/b]"], {"browser"}),
        ([str(ROOT / "tests/cli/test_watch.py"), "tests/formats/test_pprof.py"], {"compiler", "debugger"}),
        (["tests/bpf"], set()),
    ],
)
def test_only_the_chosen_tests_packages_are_needed(tmp_path, monkeypatch, arguments, needed):
    monkeypatch.setattr(packages, "TABLE", tmp_path / "packages.txt")
    packages.TABLE.write_text(
        "# none\n\ntests/formats/test_html.py browser\ntests/cli compiler debugger # both\n"
    )
    assert packages.needed(arguments) == needed


def test_packages_are_listed_for_paths_that_exist():
    assert [path for path, _ in packages.table() if not path.exists()] == []


def test_a_build_redoes_only_what_a_change_reaches(tmp_path):
    """The real setup.py, on a project of a few tiny sources."""
    for name in ("setup.py", "pyperfbpf/build.py", "pyperfbpf/errors.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "csrc/bpf").mkdir(parents=True)

    def build(files):
        """The names of the objects that are made, and of the package's files that are replaced."""
        for name, text in files.items():
            (tmp_path / "csrc" / name).write_text(text)
        before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*o")}
        run(sys.executable, "setup.py", "-q", "build_ext", "--inplace", cwd=tmp_path)
        made = [path for path in tmp_path.rglob("*o") if before.get(path) != path.stat().st_mtime_ns]
        placed = {path.name.partition(".")[0] for path in made if path.parent.name == "pyperfbpf"}
        return {path.name for path in made if path.suffix == ".o"}, placed

    sources = {
        "one.h": "int one(void);\n",
        "one.c": '#include "one.h"\nint one(void) { return 1; }\n',
        "two.c": "int two(void) { return 2; }\n",
        "bpf/limit.h": "#define LIMIT 1\n",
        "bpf/a.bpf.c": '#include "limit.h"\nint a = LIMIT;\n',
        "bpf/b.bpf.c": "int b = 2;\n",
    }
    assert build(sources) == ({"one.o", "two.o", "_native.o", "a.bpf.o", "b.bpf.o"}, {"_native", "a", "b"})
    assert build(sources) == (set(), set())
    changes = {"two.c": "int two(void) { return 3; }\n", "bpf/limit.h": "#define LIMIT 2\n"}
    assert build(changes) == ({"two.o", "a.bpf.o"}, {"_native", "a"})
    assert build({"one.h": "int one(void);\nint two(void);\n"}) == ({"one.o", "_native.o"}, {"_native"})


SIDE_BY_SIDE = """
import time
from pathlib import Path
import pytest

def until(condition):
    while not condition():
        time.sleep(0.01)

def test_short():
    until(Path("long began").exists)

def test_long():
    Path("long began").touch()
    time.sleep(1)
    Path("long ended").touch()

@pytest.mark.alone
def test_alone():
    assert Path("long ended").exists()
"""


def test_tests_run_side_by_side_unless_marked_alone(tmp_path):
    (tmp_path / "test_three.py").write_text(SIDE_BY_SIDE)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-n2", "--timeout=120"]
    command += [f"--basetemp={tmp_path}/base"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_ADDOPTS": ""}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout
