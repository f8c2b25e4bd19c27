"""Python's frames among the native ones."""

import shutil
import subprocess

import pytest

from tests.python.interpreters import ask, assert_same, provoke, python, stacks_at

pytestmark = pytest.mark.needs("host")


def order(stack, *names):
    """Those of the names that are on the stack, leaf first. A Python frame goes by the last part of its name."""
    plain = (
        (f.symbol or "").rpartition(".")[2] if f.kind == "python" else (f.symbol or "").partition(".")[0]
        for f in stack
    )
    return [name for name in plain if name in names]


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.15"])
def test_frames_are_in_calling_order(tmp_path, version):
    scenes = ["calls", "generators", "coroutines", "without_gil"]
    recording, expected = provoke(tmp_path, [python(version)], scenes, stacks="mixed")
    assert_same(recording, expected, mixed=True)
    stacks = {tuple(expected[fault][:2]): stack for fault, stack in stacks_at(recording, expected).items()}
    assert not [f for stack in stacks.values() for f in stack if "EvalFrame" in (f.symbol or "")]
    assert all(stack[-1].symbol != "[truncated]" and stack[-1].kind == "native" for stack in stacks.values())

    names = ["mmap_ass_subscript", "touch", "<lambda>", "list_sort_impl", "calls", "<module>", "Py_RunMain"]
    [sorting] = [stack for callers, stack in stacks.items() if callers[1][0].endswith("<lambda>")]
    assert order(sorting, *names) == names

    reading = next(stack for callers, stack in stacks.items() if callers[0][0].endswith("read"))
    kinds = [frame.kind for frame in reading]
    assert kinds[0] == "kernel" and kinds.index("native") < kinds.index("python")
    assert order(reading, "vfs_read", "_Py_read") == ["vfs_read", "_Py_read"]


def test_a_stripped_interpreter_needs_no_name_for_its_loop(tmp_path):
    """Not even the dynamic symbols name it here. Only that frame gives way to each run of Python's."""
    real, stripped = python("3.12"), tmp_path / "python"
    shutil.copy(real, stripped)
    subprocess.run(["objcopy", "--strip-all", "-R", ".note.gnu.build-id", stripped], check=True)
    stripped.write_bytes(
        stripped.read_bytes().replace(b"\0_PyEval_EvalFrameDefault\0", b"\0_Unnamed_evaluation_loop\0")
    )
    prefix = ask(real, "import json, sys; print(json.dumps(sys.prefix))")
    # A stack that is finished from a copy does need the name, so this gives mmap's library time to get its table.
    (tmp_path / "sitecustomize.py").write_text("import mmap, time; time.sleep(2)")
    env = {"PYTHONHOME": prefix, "LD_LIBRARY_PATH": f"{prefix}/lib", "PYTHONPATH": str(tmp_path)}
    recording, expected = provoke(tmp_path, [str(stripped)], ["calls"], env, stacks="mixed")
    assert_same(recording, expected, mixed=True)
    for stack in list(stacks_at(recording, expected).values())[-10:]:
        assert order(stack, "_Unnamed_evaluation_loop", "touch", "<module>", "Py_RunMain") == [
            "touch",
            "<module>",
            "Py_RunMain",
        ]
