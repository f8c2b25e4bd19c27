"""A command meets the same world as it would without us, and its status is its own."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from tests.expected import VERSION
from tests.faults import run_python, waiting
from tests.support import ROOT

pytestmark = pytest.mark.needs("host")

RECORD = [sys.executable, "-m", "pyperfbpf", "record", "-o", os.devnull]
# A shell would tidy up its signals and environment, so this reads them as the exec left them.
WORLD = ["grep", "-ahv", "-e", "^[A-R,T-Z].*:\t", "-e", "^S[^i].*:\t", "-e", "^SigQ", "-e", "ctxt_switches"]
WORLD += [f"/proc/self/{name}" for name in ("environ", "limits", "status")]
BASE = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)}


@pytest.fixture(params=["command", "timer"])
def record(request):
    """The start of a command line, for a command that is sampled or for one that only sets the time."""
    with waiting(20, 1) as other:
        yield [*RECORD, *(["-p", str(other.pid)] if request.param == "timer" else []), "--"]


def run(argv, env=BASE, **options):
    return subprocess.run(argv, env=env, capture_output=True, timeout=120, **options)


def ignore(*numbers):
    for number in numbers:
        signal.signal(number, signal.SIG_IGN)


def unusual_start():
    ignore(signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR2)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGCHLD])
    resource.setrlimit(resource.RLIMIT_NOFILE, (70, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    os.set_inheritable(os.dup2(1, 9), True)


def test_signals_limits_and_environment_are_the_same(record):
    plain, recorded = (
        run([*start, *WORLD], preexec_fn=unusual_start, close_fds=False) for start in ([], record)
    )
    assert b"SigIgn" in plain.stdout and b"Max open files            70 " in plain.stdout
    assert recorded.stdout.splitlines() == plain.stdout.splitlines(), recorded.stderr


def test_an_inheritable_descriptor_is_passed_on(record):
    done = run([*record, "sh", "-c", "echo there >&9"], preexec_fn=unusual_start, close_fds=False)
    assert done.stdout == b"there\n"


@pytest.mark.parametrize(
    "locale",
    [
        {"LANG": "C"},
        {"LC_CTYPE": "POSIX"},
        {"LANG": "xx_YY.UTF-8"},
        {"LC_CTYPE": "C.UTF-8"},
        {"LC_CTYPE": ""},
    ],
    ids=str,
)
def test_the_locale_is_the_same(locale):
    env = locale | BASE
    assert run([*RECORD, "--", "env"], env).stdout == run(["env"], env).stdout


def test_a_locale_that_the_program_sets_is_passed_on():
    script = """
        import os
        os.environ["LC_CTYPE"] = "C.UTF-8"
        pb.record("page-faults", pb.Command(["printenv", "LC_CTYPE"]))
    """
    assert run_python(script, "env", "-u", "LC_CTYPE", "-u", "LC_ALL", "LANG=C.UTF-8") == "C.UTF-8"


def test_a_failure_is_reported_though_sigchld_is_ignored(record):
    assert run([*record, "sh", "-c", "exit 7"], preexec_fn=lambda: ignore(signal.SIGCHLD)).returncode == 7


def test_closed_streams_stay_closed():
    test = ["sh", "-c", "cd /proc/$$/fd; test -e 0 -o -e 1 -o -e 2 || exit 7"]
    assert run([*RECORD, "--", *test], preexec_fn=lambda: os.closerange(0, 3)).returncode == 7


def test_a_program_that_ignores_sigchld_gets_the_status_and_no_zombies():
    script = """
        import os, signal
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        with pb.Profiler("page-faults", pb.Command(["sh", "-c", "exit 7"])) as profiler:
            if not (child := os.fork()):
                os._exit(0)
            os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        (ignored,) = [int(line.split()[1], 16) for line in open("/proc/self/status") if "SigIgn" in line]
        print(profiler.returncode, os.path.exists(f"/proc/{child}"), ignored >> signal.SIGCHLD - 1 & 1)
    """
    assert run_python(script) == "7 False 1"


def test_a_status_that_the_program_has_taken_is_found_or_said_to_be_unknown():
    script = """
        import os, warnings
        with warnings.catch_warnings(record=True) as said:
            with pb.Profiler("page-faults", pb.Command(["sh", "-c", "exit 7"])) as profiler:
                os.wait()
        print(profiler.returncode, any("status is unknown" in str(each.message) for each in said))
    """
    assert run_python(script) == ("7 False" if VERSION >= (6, 15) else "None True")


def test_a_second_command_does_not_get_the_limit_that_we_raised():
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (60, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        for _ in range(2):
            pb.record("page-faults", pb.Command(["sh", "-c", "ulimit -n"]))
        print(resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 60)
    """
    assert run_python(script).split() == ["60", "60", "True"]
