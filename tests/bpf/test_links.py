import re
import subprocess
import threading
from pathlib import Path

import pytest

from pyperfbpf.bpf.object import BpfObject
from pyperfbpf.errors import BpfError, TargetError, UsageError
from tests.bpf.objects import PREAMBLE, from_text, image
from tests.support import workload

pytestmark = pytest.mark.kernel


@pytest.fixture
def binary():
    return workload("probed.c")


def call(binary, times):
    subprocess.run([binary, str(times)], input=b"x", check=True)


def test_a_uprobe_counts_until_its_link_closes(bpf, binary):
    with bpf.programs["entered"].attach(binary, "probed"):
        call(binary, 25)
    call(binary, 5)
    assert bpf.globals.total == 25

    [(key, frames)] = bpf.maps["stacks"].items()
    assert len(frames) == 16 and frames[0] and not frames[15] and bpf.maps["stacks"][key] == frames
    bpf.maps["stacks"].clear()
    assert len(bpf.maps["stacks"]) == 0


def test_a_uprobe_by_offset_pid_and_cookie(bpf, binary):
    offset = int(subprocess.check_output([binary]))
    with subprocess.Popen([binary, "7"], stdin=subprocess.PIPE) as child:
        bpf.programs["entered"].attach(binary, offset=offset, pid=child.pid, cookie=1 << 40)
        call(binary, 100)
        child.communicate(b"x")
    assert (bpf.globals.total, bpf.globals.cookies) == (7, 7 << 40)


def test_probes_attach_by_their_section(binary):
    text = f"""
    #include <asm/ptrace.h>
    #include <bpf/bpf_tracing.h>
    __u64 arguments, results;
    SEC("uprobe/{binary}:probed") int BPF_KPROBE(enter, int number) {{ arguments += number; return 0; }}
    SEC("uretprobe") int BPF_KRETPROBE(leave, int result) {{ results += result; return 0; }}
    """
    with BpfObject(from_text(PREAMBLE + text, "-Wno-unused-parameter")) as bpf:
        with bpf.programs["enter"].attach(), bpf.programs["leave"].attach(binary, "probed"):
            call(binary, 10)
        assert dict(bpf.globals) == {"arguments": 45, "results": 55}


def test_a_tracepoint_counts_until_its_link_closes():
    name = Path("/proc/thread-self/comm")
    with BpfObject(image("kinds"), constants={"watched_thread": threading.get_native_id()}) as bpf:
        with bpf.programs["renamed"].attach():
            for _ in range(3):
                name.write_text(name.read_text().strip())
        name.write_text(name.read_text().strip())
        assert bpf.globals.total == 3


def test_attaching_wrongly(bpf, binary):
    entered, sampled = bpf.programs["entered"], bpf.programs["sampled"]
    for attempt, kind, message in [
        (sampled.attach, UsageError, "Profiler(program="),
        (entered.attach, UsageError, "names no place"),
        (bpf.programs["run"].attach, UsageError, "names no place"),
        (lambda: entered.attach(binary), UsageError, "give a function"),
        (lambda: entered.attach(function="probed"), UsageError, "name its binary"),
        (lambda: entered.attach(binary, "absent"), BpfError, "`absent`"),
        (lambda: entered.attach("/no/such/file", "main"), BpfError, "No such file"),
        (lambda: entered.attach(binary, "probed", pid=2**30), TargetError, "no process"),
        (lambda: entered.attach(binary, "probed", cookie=-1), UsageError, "does not fit `cookie`"),
        (lambda: bpf.programs["renamed"].attach(binary, "probed"), UsageError, "takes no binary"),
        (lambda: sampled.attach_perf_event(-1), UsageError, "perf_event_open"),
        (lambda: sampled.attach_perf_event(bpf.maps["array"]), UsageError, "perf_event_open"),
    ]:
        with pytest.raises(kind, match=re.escape(message)):
            attempt()
