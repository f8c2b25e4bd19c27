"""Our table of CPython's structs against each version's own headers, and our line tables against `co_lines`."""

import base64
import subprocess

import numpy as np
import pytest

from pyperfbpf.symbols.runtimes.cpython.layouts import MEMBERS, VERSIONS
from pyperfbpf.symbols.runtimes.cpython.lines import lines_at
from tests.python.interpreters import ask, python

HEAD = """
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <internal/pycore_runtime.h>
#include <internal/pycore_interp.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

static int kind_shift(void)
{
    PyASCIIObject kind = { .state.kind = 1 }, compact = { .state.compact = 1 }, ascii = { .state.ascii = 1 };
    unsigned bit = *(unsigned *)&kind.state;

    return *(unsigned *)&compact.state == bit << 3 && *(unsigned *)&ascii.state == bit << 4 ? __builtin_ctz(bit) : -1;
}
"""
PUBLISHED = {
    "thread_id": "thread_state.thread_id",
    "thread_frame": "thread_state.current_frame",
    "frame_previous": "interpreter_frame.previous",
    "frame_code": "interpreter_frame.executable",
    "frame_instruction": "interpreter_frame.instr_ptr",
    "frame_owner": "interpreter_frame.owner",
    "frame_copy": "interpreter_frame.tlbc_index",
    "interpreter_generation": "interpreter_state.code_object_generation",
    "code_name": "code_object.qualname",
    "code_file": "code_object.filename",
    "code_lines": "code_object.linetable",
    "code_first_line": "code_object.firstlineno",
    "code_size": "code_object.co_code_adaptive",
    "code_copies": "code_object.co_tlbc",
    "object_type": "pyobject.ob_type",
    "object_size": "bytes_object.ob_size",
    "bytes_data": "bytes_object.ob_sval",
    "str_length": "unicode_object.length",
    "str_state": "unicode_object.state",
    "str_ascii_data": "unicode_object.asciiobject_size",
}


def members(minor, free_threaded):
    """For each member of our layout that the version has: `struct, member`, or an expression."""
    found = {
        "thread_id": "PyThreadState, thread_id",
        "thread_context": "PyThreadState, context",
        "object_type": "PyObject, ob_type",
        "object_size": "PyVarObject, ob_size",
        "type_basic_size": "PyTypeObject, tp_basicsize",
        "bytes_data": "PyBytesObject, ob_sval",
        "str_length": "PyASCIIObject, length",
        "str_state": "PyASCIIObject, state",
        "str_kind_shift": "kind_shift()",
        "str_ascii_data": "sizeof(PyASCIIObject)",
        "str_data": "sizeof(PyCompactUnicodeObject)",
        "code_file": "PyCodeObject, co_filename",
        "code_lines": "PyCodeObject, co_linetable",
        "code_first_line": "PyCodeObject, co_firstlineno",
    }
    if minor == 10:
        return found | {
            "thread_frame": "PyThreadState, frame",
            "thread_cframe": "PyThreadState, cframe",
            "cframe_previous": "CFrame, previous",
            "frame_previous": "PyFrameObject, f_back",
            "frame_code": "PyFrameObject, f_code",
            "frame_instruction": "PyFrameObject, f_lasti",
            "frame_object_size": "sizeof(PyFrameObject)",
            "code_name": "PyCodeObject, co_name",
            "code_size": "sizeof(PyCodeObject)",
        }
    found |= {
        "frame_previous": "_PyInterpreterFrame, previous",
        "frame_code": "_PyInterpreterFrame, " + ("f_code" if minor < 13 else "f_executable"),
        "frame_instruction": "_PyInterpreterFrame, " + ("prev_instr" if minor < 13 else "instr_ptr"),
        "frame_owner": "_PyInterpreterFrame, owner",
        "code_name": "PyCodeObject, co_qualname",
        "code_first_traceable": "PyCodeObject, _co_firsttraceable",
        "code_size": "PyCodeObject, co_code_adaptive",
    }
    if minor == 11:
        found["frame_is_entry"] = "_PyInterpreterFrame, is_entry"
    else:
        found["code_version"] = "PyCodeObject, co_version"
    if minor < 13:
        found["thread_cframe"] = "PyThreadState, cframe"
        found["cframe_frame"] = "_PyCFrame, current_frame"
        found["cframe_previous"] = "_PyCFrame, previous"
    else:
        found["thread_frame"] = "PyThreadState, current_frame"
        counter = "func_state.next_version" if minor == 13 else "_code_object_generation"
        found["interpreter_generation"] = f"PyInterpreterState, {counter}"
    if minor >= 14 and free_threaded:
        found |= {"frame_copy": "_PyInterpreterFrame, tlbc_index", "code_copies": "PyCodeObject, co_tlbc"}
    return found


def evaluate(tmp_path, version, expressions):
    """The headers are the same with and without the GIL, so one build's serve for both."""
    program = "import json, sysconfig; print(json.dumps(sysconfig.get_path('include')))"
    include = ask(python(f"3.{version.minor}"), program)
    lines = (f'printf("%ld\\n", (long){f"offsetof({e})" if "," in e else e});' for e in expressions.values())
    (tmp_path / "print.c").write_text(HEAD + "int main(void) {" + "\n".join(lines) + "}")
    flags = [f"-I{include}", f"-I{include}/internal/mimalloc", *["-DPy_GIL_DISABLED"] * version.free_threaded]
    subprocess.run(["gcc", "-w", *flags, "print.c", "-o", "print"], cwd=tmp_path, check=True)
    return dict(zip(expressions, map(int, subprocess.check_output(tmp_path / "print").split()), strict=True))


@pytest.mark.parametrize("version", VERSIONS, ids=lambda v: f"3.{v.minor}{'t' * v.free_threaded}")
def test_the_table_agrees_with_the_headers(tmp_path, version):
    offsets = members(version.minor, version.free_threaded)
    published = {("published", name): f"_Py_DebugOffsets, {PUBLISHED[name]}" for name in version.published}
    # What csrc/bpf/python/ takes to be so in every version.
    assumed = {"interpreter": "PyThreadState, interp"}
    if version.minor >= 11:
        entry = {11: "3", 12: "FRAME_OWNED_BY_CSTACK", 13: "FRAME_OWNED_BY_CSTACK"}
        assumed["generator"] = "FRAME_OWNED_BY_GENERATOR"
        assumed["entry"] = entry.get(version.minor, "FRAME_OWNED_BY_INTERPRETER")
    if version.minor >= 13:
        assumed["runtime"] = "PyInterpreterState, runtime"
    found = evaluate(tmp_path, version, offsets | published | assumed)

    assert {name: found[name] for name in offsets} == version.offsets
    assert offsets.keys() <= set(MEMBERS)
    assert {name: found["published", name] for name in version.published} == version.published
    assert bool(version.published) == (version.minor >= 13)
    assert (found["interpreter"], found.get("generator", 1), found.get("entry", 3)) == (16, 1, 3)
    assert abs(found.get("runtime", 7376) - 7376) < 248
    assert 128 <= found["thread_id"] < 192 and found["thread_context"] < 256


LINES = """
import argparse, asyncio.base_events, base64, json, types

def codes(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes(constant)

sources = [open(module.__file__).read() for module in (argparse, asyncio.base_events)]
sources.append("for i in f(" + "\\n" * 5000 + "a):" + "\\n" * 300 + "    " + "a + " * 400 + "i")
print(json.dumps([
    [base64.b64encode(code.co_linetable).decode(), code.co_firstlineno, list(code.co_lines())]
    for source in sources for code in codes(compile(source, "", "exec"))
]))
"""


@pytest.mark.parametrize("minor", range(10, 16))
def test_lines_agree_with_the_interpreter(minor):
    checked = 0
    for table, first_line, ranges in ask(python(f"3.{minor}"), LINES):
        expected = {at // 2: line for start, end, line in ranges if line for at in range(start, end, 2)}
        beyond = ranges[-1][1] // 2
        found = lines_at(base64.b64decode(table), minor, first_line, np.array([*expected, -1, beyond]))
        assert found == [*expected.values(), first_line, None]
        checked += len(expected)
    assert checked > 10_000
