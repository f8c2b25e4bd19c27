"""Bad input and missing resources: a quick error that names the cause, and a target that never starts."""

import os
import shutil
import threading

import pytest

import pyperfbpf as pb
from tests.faults import run_python

pytestmark = [pytest.mark.kernel, pytest.mark.needs("host")]


@pytest.mark.parametrize(
    ("event", "options", "error", "words"),
    [
        ("page-fault", {}, pb.EventError, "page-faults"),
        ("kprobe", {}, pb.EventError, "kind of event"),
        ("cpu-clock", {"frequency": 10**7}, pb.Error, "perf_event_max_sample_rate"),
        ("task-clock", {"frequency": 100_001}, pb.EventError, "100,000 Hz at most"),
        ("page-faults", {"frequency": 10**7}, pb.Error, "sysctl kernel.perf_event_max_sample_rate"),
        ("cpu-clock", {"period": 1}, pb.EventError, "nanoseconds"),
        ("cpu-clock", {"period": 10**6, "frequency": 99}, pb.Error, "not both"),
        ("cpu-clock/freq=10/", {"frequency": 99}, pb.EventError, "rate of its own"),
        ("page-faults", {"period": 0}, pb.Error, "period is a whole number"),
        ("page-faults", {"period": 1.5}, pb.Error, "period is a whole number"),
        ("page-faults", {"wher": "user"}, pb.Error, "Did you mean `where`"),
        ("page-faults", {"where": "weight > 1"}, pb.FilterError, "not measured by page-faults"),
        ("page-faults", {"where": "ibs.dc_miss"}, pb.FilterError, "ibs_op//"),
        ("cpu-clock", {"where": "addr > 1"}, pb.FilterError, "data address"),
        ("page-faults", {"where": "adr > 1"}, pb.FilterError, "`addr`"),
        ("page-faults", {"where": "addr in $x", "params": {"x": bytearray(9)}}, pb.FilterError, "process"),
        ("page-faults", {"where": "ip in symbol('mallok')"}, pb.FilterError, "`malloc`"),
        ("page-faults", {"where": "ip in symbol('x', 'libnone')"}, pb.FilterError, "neither a file"),
        ("page-faults", {"where": "cgroup == /no/such"}, pb.FilterError, "no cgroup"),
        ("page-faults", {"where": f"ip in mapping('{'x' * 300}')"}, pb.FilterError, "255"),
        ("page-faults", {"fields": ["weight"]}, pb.Error, "not measured by page-faults"),
        ("page-faults", {"fields": ["adr"]}, pb.Error, "`addr`"),
        ("page-faults", {"stacks": "lbr"}, pb.Error, "dwarf"),
        ("page-faults", {"signal": "TRAPP"}, pb.Error, "SIGTRAP"),
        ("page-faults", {"count_by": ["cpu"], "limit": 5}, pb.Error, "limit"),
        ("page-faults", {"count_by": ["cpu"], "stacks": True}, pb.Error, 'Add "stack"'),
        ("page-faults", {"buffer_size": 1 << 40}, pb.Error, "buffer_size"),
        ("page-faults", {"output": "/no/such/folder/x.data"}, pb.Error, "/no/such/folder"),
        ("page-faults", {"duration": -1}, pb.Error, "seconds"),
        ("page-faults", {"filter": "user"}, pb.Error, "Did you mean `where`"),
        ("page-faults", {"where": "pid == $n", "params": {"$n": 1}}, pb.FilterError, "out of its key"),
        ("page-faults", {"output": "/no/such/x.html"}, pb.Error, "perf.data only"),
    ],
)
def test_the_target_never_starts(tmp_path, event, options, error, words):
    with pytest.raises(error, match=words):
        pb.record(event, pb.Command(["touch", tmp_path / "ran"]), **options)
    assert not os.listdir(tmp_path)
    with open(f"/proc/self/task/{threading.get_native_id()}/children") as children:
        assert not children.read()


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (lambda: pb.Command(["no-such-command"]), "not on PATH"),
        (lambda: pb.Command(["ls -l"]), "item of its own"),
        (lambda: pb.Command(["/etc/passwd"]), "not executable"),
        (lambda: pb.Command("ls"), "a list"),
        (lambda: pb.Command([]), "empty"),
        (lambda: pb.Command(["ls", 1]), "string or a path"),
        (lambda: pb.Command(["ls"], cwd="/no/such"), "does not exist"),
        (lambda: pb.Command(["ls"], stdout=987), "open file"),
        (lambda: pb.Process(2**22 + 1), "no process"),
        (lambda: pb.Process(0), "positive int"),
        (lambda: pb.Thread(2**22 + 1), "no thread"),
        (lambda: pb.Cgroup("/no/such"), "no cgroup"),
        (lambda: pb.System([4000]), "CPU 4000"),
        (lambda: 1234, "a target is"),
    ],
)
def test_bad_targets(target, words):
    with pytest.raises(pb.TargetError, match=words):
        pb.record("page-faults", target(), duration=1)


def test_a_program_that_cannot_be_executed_spares_the_older_file(tmp_path):
    (tmp_path / "script").write_text("#!/no/such/interpreter\n")
    (tmp_path / "script").chmod(0o755)
    (tmp_path / "out.data").write_text("older")
    with pytest.raises(pb.TargetError, match="#! line"):
        pb.record("page-faults", pb.Command([tmp_path / "script"]), output=tmp_path / "out.data")
    assert (tmp_path / "out.data").read_text() == "older"


def test_a_command_in_a_folder_that_we_may_not_enter(tmp_path):
    (tmp_path / "private").mkdir(0o700)
    shutil.copy("/bin/true", tmp_path / "private")
    os.chown(tmp_path / "private", 54321, 54321)
    script = f"""
        try:
            pb.record("page-faults", pb.Command([{str(tmp_path / "private/true")!r}]))
        except pb.TargetError as error:
            print(error)
    """
    assert "may not enter" in run_python(script, "setpriv", "--bounding-set=-dac_override,-dac_read_search")


def test_record_will_not_wait_for_its_own_caller():
    with pytest.raises(pb.Error, match="duration"):
        pb.record("page-faults", pb.Process())


@pytest.mark.parametrize(("hard", "outcome"), [(4096, "10"), (32, "ulimit -n")])
def test_threads_that_need_more_descriptors_than_the_limit(hard, outcome):
    """They are too few to be a crowd, so each has events of its own."""
    script = """
        with waiting(15, 1) as process:
            try:
                with pb.Profiler("page-faults", pb.Process(process.pid), **in_pages(0, 10)) as profiler:
                    release(process)
                    print(sum(map(len, profiler)))
            except pb.PrivilegeError as error:
                print(error)
    """
    assert outcome in run_python(script, "prlimit", f"--nofile=32:{hard}")


def test_a_ring_shrinks_to_the_memory_that_may_be_locked():
    script = """
        import os, warnings
        os.setreuid(54321, -1)  # locked pages are counted by user, and this one has none
        idle = subprocess.Popen(argv(2, 25, "wait"), stdin=-1, stdout=-1, bufsize=0, user=0)
        idle.stdout.readline()
        with warnings.catch_warnings(record=True) as notices:
            with pb.Profiler("page-faults", pb.Process(idle.pid), buffer_size=64 << 20, **in_pages(0, 50)) as p:
                release(idle)
                print(sum(map(len, p)))
        print(notices[0].message)
    """
    restricted = ["setpriv", "--bounding-set=-ipc_lock", "prlimit", "--memlock=0"]
    count, message = run_python(script, *restricted).split("\n")
    assert count == "50"
    assert "not 65536" in message
    assert "ulimit -l" in message
