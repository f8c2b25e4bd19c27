import copy
import logging
import os
import subprocess
import sys

import pytest

from pyperfbpf.bpf.object import BpfObject
from pyperfbpf.bpf.raw import load_program
from pyperfbpf.errors import BpfError, FormatError, UnknownName, UsageError
from tests.bpf.objects import PREAMBLE, from_text, image, run
from tests.support import ROOT

pytestmark = pytest.mark.kernel

UNCHECKED = """
struct { __uint(type, BPF_MAP_TYPE_HASH); __uint(max_entries, 1); __type(key, int); __type(value, int); }
    counts SEC(".maps");
SEC("perf_event") int careless(void) {
    int key = 0, *count = bpf_map_lookup_elem(&counts, &key);
    *count += 1;
    return 0;
}
"""


def test_constants_reach_the_program(tmp_path):
    path = tmp_path / "kinds.bpf.o"
    path.write_bytes(image("kinds"))
    constants = {"step": 7, "tiny": -128, "flag": True, "label": "eight ch", "preset": {"high": 100}}
    with BpfObject(path, constants=constants) as bpf:
        assert run(bpf, 3) == 100 + 3 - 3
        assert bpf.globals["total"] == 21
        assert [bpf.globals[name].value for name in ("tiny", "flag", "label")] == [-128, True, b"eight ch"]


def test_globals_are_written_every_way(bpf):
    variables = bpf.globals
    variables["level"] = 1
    variables.level += 1
    variables.table[2] = 30
    variables["current"].high = 200
    assert run(bpf) == 232
    variables["level"].value = 4
    variables.current = {"high": -4}
    assert run(bpf) == 30
    before = variables.total
    run(bpf)
    assert variables.total - before == 1
    assert "level" in variables and not hasattr(variables, "levle")


def test_constants_stay_constant(bpf):
    with pytest.raises(UsageError, match="constants="):
        bpf.globals["step"] = 2
    with pytest.raises(UsageError, match="constants="):
        bpf.globals["step"].value = 2
    bpf.globals["preset"].high = 1  # a copy: the kernel's page is read-only
    assert bpf.globals["preset"].high == 0


def test_static_variables_and_own_sections():
    text = """
    static __u32 first, second;
    __u64 apart SEC(".data.apart") = 5;
    const volatile __u32 ppb_private = 9;
    SEC("raw_tp") int run(void) { first += 1; second += 2; return first + second + apart; }
    """
    with BpfObject(from_text(PREAMBLE + text)) as bpf:
        bpf.globals["second"] = 10
        bpf.globals["apart"] = 100
        assert run(bpf) == 113
        assert dict(bpf.globals) == {"first": 1, "second": 12, "apart": 100}
        assert bpf.globals["ppb_private"] == 9


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"tiny": 128}, "128 does not fit `tiny`.* -128 to 127"),
        ({"step": -1}, "0 to 4294967295"),
        ({"step": 10**5000}, "16610 bits"),
        ({"step": None}, "takes an integer"),
        ({"flag": 2}, "0 to 1"),
        ({"label": "nine char"}, "at most 8 bytes"),
        ({"folded": 1}, "const volatile"),
        (["step"], "dict by name"),
    ],
    ids=range(8),
)
def test_bad_constants(constants, message):
    with pytest.raises(UsageError, match=message):
        BpfObject(image("kinds"), constants=constants)


def test_misspelt_names_list_the_real_ones(bpf):
    for attempt, near, other in [
        (lambda: BpfObject(image("kinds"), constants={"stpe": 1}), "step", "label"),
        (lambda: BpfObject(image("kinds"), maps={"number": bpf.maps["numbers"]}), "numbers", "stacks"),
        (lambda: bpf.maps["number"], "numbers", "stacks"),
        (lambda: bpf.programs["sample"], "sampled", "entered"),
        (lambda: bpf.globals["totl"], "total", "level"),
        (lambda: setattr(bpf.globals, "totl", 1), "total", "level"),
        (lambda: bpf.types["color"], "colour", "event"),
    ]:
        with pytest.raises(UnknownName, match=f"Did you mean `{near}`.*It has: .*{other}"):
            attempt()


def test_files_that_are_not_objects(tmp_path):
    for source, message in [
        (b"", "not an ELF file"),
        (__file__, "not an ELF file"),
        ("/dev/zero", "not an ELF file"),
        (sys.executable, "another machine"),
        (image("kinds")[:-1], "cut short"),
        (tmp_path, "Is a directory"),
        (tmp_path / "absent.o", "absent.o: No such file"),
    ]:
        with pytest.raises(FormatError, match=message):
            BpfObject(source)
    with pytest.raises(UsageError, match="path or from bytes"):
        BpfObject(3)


def test_an_object_without_btf_loads_but_has_no_names():
    bare = from_text(PREAMBLE + 'const volatile int x = 4; SEC("raw_tp") int run(void) { return x; }', "-g0")
    with BpfObject(bare) as bpf:
        assert run(bpf) == 4 and not bpf.globals
    with pytest.raises(FormatError, match="with -g"):
        BpfObject(bare, constants={"x": 1})


def test_a_refusal_shows_the_c_line_and_logs_instead_of_printing(caplog, capfd):
    with caplog.at_level(logging.DEBUG, "pyperfbpf"), pytest.raises(BpfError) as caught:
        BpfObject(from_text(PREAMBLE + UNCHECKED))
    headline, line, *rest = str(caught.value).splitlines()
    assert "`careless`" in headline and "*count += 1;" in line
    assert any("invalid mem access 'map_value_or_null'" in line for line in rest)
    assert "\n0: (" in caught.value.log and " 0: (" not in str(caught.value)  # the first instruction
    assert {logging.DEBUG, logging.WARNING} <= {record.levelno for record in caplog.records}
    assert capfd.readouterr() == ("", "")


def test_generated_programs_load_or_show_the_log(bpf):
    code = bpf.programs["sampled"]._instructions()
    os.close(load_program("copy", code, 0, ()))
    with pytest.raises(BpfError, match="R0 !read_ok"):
        load_program("only_exit", code[-8:], 0, ())


def test_without_privilege_the_error_names_the_cure_and_stderr_stays_empty():
    script = """
import os, sys
from pyperfbpf.bpf.object import BpfObject
from pyperfbpf.errors import PrivilegeError
image = sys.stdin.buffer.read()
os.setuid(65534)
try:
    BpfObject(image)
except PrivilegeError as error:
    print(error)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], input=image("kinds"), capture_output=True, cwd=ROOT
    )
    assert result.stderr == b"" and b"CAP_BPF and CAP_PERFMON" in result.stdout


def test_awkward_types():
    text = """
    enum awkward { first, value, last } choice = last;
    char letter;
    struct { __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY); __uint(max_entries, 1); __type(key, int);
             __type(value, char); } letters SEC(".maps");
    struct node { struct node *next; struct {} nothing; int rest[]; } node;
    """
    with BpfObject(from_text(PREAMBLE + text), constants={"letter": "a"}) as bpf:
        assert bpf.globals.choice.value == 2 and repr(bpf.globals.choice) == "last"
        assert bpf.globals.letter == 97 and set(bpf.maps["letters"][0]) == {0}
        assert (bpf.globals.node.next, list(bpf.globals.node.rest)) == (0, [])
        copy.deepcopy(bpf.globals.letter).value = 1
        assert bpf.globals.letter**2 == 97 * 97
