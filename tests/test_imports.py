"""`import pyperfbpf` is lazy, and that must be invisible in all but speed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import pyperfbpf as pb
from tests.support import ROOT


def modules_after(code):
    """What a fresh Python has imported once it has run the code, beyond what it started with."""
    script = f"import sys\nbefore = set(sys.modules)\n{code}\nprint(*set(sys.modules) - before)"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


def test_labels_need_only_the_standard_library():
    modules = modules_after("import pyperfbpf as pb\nwith pb.label(route='/'): pass")
    foreign = {name for name in modules if name.partition(".")[0] not in sys.stdlib_module_names}
    assert foreign == {"pyperfbpf", "pyperfbpf.labels"}


@pytest.mark.needs("profiling")
def test_the_way_to_a_first_sample_leaves_out_what_it_does_not_use():
    modules = modules_after((ROOT / "bench/programs/first_sample.py").read_text())
    slow = {"asyncio", "capstone", "click", "google.protobuf", "logging", "pyarrow", "pyroute2", "rich"}
    assert "pyperfbpf.live.session" in modules and modules & slow == set()


def test_type_checkers_see_the_names_that_programs_get():
    tree = ast.parse(Path(pb.__file__).read_text())
    typed = next(node for node in tree.body if isinstance(node, ast.If)).body
    homes = {alias.name: node.module.removeprefix("pyperfbpf.") for node in typed for alias in node.names}
    assert homes == pb._HOMES and sorted(homes) == sorted(pb.__all__)


def test_it_behaves_like_any_module():
    modules_after(
        "import pyperfbpf as pb\n"
        "assert set(pb.__all__) <= set(dir(pb))\n"
        "assert issubclass(pb.errors.UsageError, pb.Error)\n"
        "assert not any(hasattr(pb, name) for name in ('Profile', 'a.b', '', '__main__', '__wrapped__'))\n"
        "from pyperfbpf import *\n"
        "assert Profiler is pb.Profiler and callable(record) and callable(features)"
    )
