"""When the kernel has no place for a program, or forbids it, the error names the real cause."""

import errno
import os
import subprocess

import pytest

import pyperfbpf as pb
from pyperfbpf.bpf.messages import failure
from pyperfbpf.build import compile_bpf
from tests.faults import python_argv
from tests.support import ROOT

pytestmark = [pytest.mark.kernel, pytest.mark.needs("host")]


def compiled(section, folder):
    (folder / "p.bpf.c").write_text(f'#include <pyperfbpf.h>\nSEC("{section}") int p(void) {{ return 0; }}\n')
    compile_bpf(folder / "p.bpf.c", folder / "p.bpf.o")
    return folder / "p.bpf.o"


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("raw_tp/no_such", "no tracepoint `no_such`"),
        ("tp_btf/no_such", "no function or tracepoint `no_such`"),
        ("fentry/no_such", "no function or tracepoint `no_such`"),
        ("kprobe/no_such", "no kprobes|no function `no_such`"),
    ],
)
def test_a_place_that_does_not_exist(section, cause, tmp_path):
    with pytest.raises(pb.Error, match=cause), pb.BpfObject(compiled(section, tmp_path)) as bpf:
        bpf.programs["p"].attach()


def test_a_tracepoint_without_tracefs(tmp_path):
    """Where tracefs is mounted, the child hides it in a mount namespace of its own."""
    path = compiled("tracepoint/sched/sched_switch", tmp_path)
    argv = python_argv(f"pb.BpfObject({str(path)!r}).programs['p'].attach()")
    hide = 'for d in tracing debug; do mount -t tmpfs none /sys/kernel/$d; done; exec "$@"'
    done = subprocess.run(["unshare", "-m", "sh", "-c", hide, "sh", *argv], cwd=ROOT, capture_output=True)
    assert b"UnsupportedError" in done.stderr and b"mount -t tracefs" in done.stderr


def test_root_is_not_told_to_be_root(tmp_path):
    """Only some kernels forbid fentry, so the message for their errno is checked on every kernel too."""
    assert os.geteuid() == 0
    messages = [str(failure("load it", errno.EPERM))]
    try:
        pb.BpfObject(compiled("fentry/do_nanosleep", tmp_path)).close()
    except pb.PrivilegeError as error:
        assert "the program `p`" in str(error)
        messages.append(str(error))
    assert all("the kernel itself forbids" in message and "as root" not in message for message in messages)
