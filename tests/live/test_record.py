"""The main job, on a workload whose page faults are known."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import pyperfbpf as pb
from tests.expected import expected
from tests.faults import BASE, PAGE, addresses, argv, assert_balanced, command, in_pages

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("shape", [(1,), (8,), (8, "fork")], ids=["one thread", "threads", "children"])
def test_exactly_the_wanted_faults_arrive(shape):
    workers, *words = shape
    recording = pb.record("page-faults", command(workers, 800 // workers, *words), **in_pages(50, 750))
    assert sorted(recording["addr"]) == addresses(50, 750)
    assert len(set(recording["tid"])) == workers
    assert len(set(recording["pid"])) == (workers if words else 1)
    assert (np.diff(recording["time"].astype(np.int64)) >= 0).all()
    assert recording.columns == ("ip", "pid", "tid", "time", "cpu", "period", "addr")
    stats = recording.stats
    assert (recording.returncode, stats.kept, stats.lost, stats.undecided, stats.missed) == (0, 700, 0, 0, 0)
    assert stats.filtered > 100
    assert_balanced(stats)


def test_with_no_filter_every_fault_arrives():
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    recording = pb.record("page-faults", command(2, 300), period=1, fields=["addr"])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert [a for a in sorted(recording["addr"]) if BASE <= a < BASE + 600 * PAGE] == addresses(0, 600)
    assert len(recording) == recording.stats.seen <= after.ru_minflt + after.ru_majflt - before.ru_minflt
    assert recording.stats.missed == 0
    assert_balanced(recording.stats)


@pytest.mark.parametrize("where", [None, "addr > 0"])
def test_a_period_of_100_gives_one_fault_in_100(where):
    pinned = pb.Command(["taskset", "-c", "0", *argv(1, 5000)])
    recording = pb.record("page-faults", pinned, period=100, where=where, fields=["addr"])
    ours = recording.where(f"addr in {BASE}..{BASE + 5000 * PAGE}")["addr"]
    # When one thread directly follows its parent on a CPU, the kernel swaps their events, mid-period.
    assert 49 <= len(ours) <= 51
    assert (np.diff(ours) != 100 * PAGE).sum() <= 2
    assert set(recording["period"]) == {100}
    assert recording.stats.missed is None


@pytest.mark.parametrize("filtered", [False, True])
def test_what_a_one_page_ring_loses_is_counted(filtered):
    # On our one CPU, the real-time workload leaves the drain no turn until it has exited.
    everywhere = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(everywhere)})
    try:
        greedy = pb.Command(["chrt", "-f", "1", *argv(1, 3000)])
        options = in_pages(0, 3000) if filtered else {"period": 1, "fields": ["addr"]}
        recording = pb.record("page-faults", greedy, buffer_size=1, **options)
    finally:
        os.sched_setaffinity(0, everywhere)
    stats = recording.stats
    assert stats.kept == 3000 if filtered else stats.kept > 3000
    assert stats.lost > 1000
    assert stats.delivered == len(recording) > 0
    assert_balanced(stats)


@pytest.mark.needs("host")
def test_a_buffer_size_is_rounded_up():
    with pb.Profiler("page-faults", period=1, buffer_size=8193), open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if "[perf_event]" in line]
    assert 16384 + PAGE in {int(end, 16) - int(start, 16) for start, end in spans}


def test_a_target_that_exits_after_three_samples_has_names():
    recording = pb.record("page-faults", command(1, 3), stacks=True, **in_pages(0, 3))
    assert recording.top("symbol") == [("touch", 3)]


def test_columns_hold_what_the_kernel_knows():
    fields = ["addr", "comm", "uid", "gid", "user", "kernel", "id", "addr >> 12", "mem.u8(addr)"]
    as_another = pb.Command(["setpriv", "--reuid=12", "--regid=34", "--keep-groups", *argv(1, 20)])
    started = time.monotonic_ns()
    recording = pb.record("minor-faults", as_another, **in_pages(0, 20) | {"fields": fields})
    assert {(row.comm, row.uid, row.gid, row.user, row.kernel) for row in recording} == {
        ("faults", 12, 34, True, False)
    }
    assert list(recording["addr >> 12"]) == [address >> 12 for address in addresses(0, 20)]
    assert list(recording["mem.u8(addr)"]) == [0] * 20  # the store is yet to be retried
    assert started < recording["time"].min() < recording["time"].max() < time.monotonic_ns()
    assert recording["id"].all()


@pytest.mark.parametrize("others", [0, 1, 2, 10_000])
@pytest.mark.needs("host")
def test_a_set_of_names_of_any_size(others):
    names = {f"faults{number}" for number in range(others)}
    options = in_pages(0, 5) | {"where": f"comm in $names and addr >> 32 == {BASE >> 32}"}
    for given, kept in ((names, 0), (names | {"faults"}, 5)):
        assert len(pb.record("page-faults", command(1, 5), **options | {"params": {"names": given}})) == kept


def test_a_column_holds_the_value_that_the_filter_read():
    recording = pb.record("page-faults", command(1, 500), period=1, where="time % 3 == 0")
    assert 100 < len(recording) < recording.stats.seen
    assert not (recording["time"] % 3).any()


def test_memory_that_is_not_there_is_missing_and_undecided():
    options = in_pages(0, 20) | {"fields": ["mem.u8(addr)"]}
    assert pb.record("page-faults", command(1, 20), **options)["mem.u8(addr)"].mask.all()
    options["where"] += " and mem.u8(addr) == 0"
    stats = pb.record("page-faults", command(1, 20), **options).stats
    assert (stats.kept, stats.undecided) == (0, 20)


def test_page_sizes_and_physical_addresses_are_columns_on_every_kernel():
    options = in_pages(0, 20) | {"fields": ["phys_addr", "data_pgsz", "code_pgsz"]}
    recording = pb.record("minor-faults", command(1, 40), **options)
    assert list(recording["data_pgsz"]) == list(recording["code_pgsz"]) == [PAGE] * 20
    assert len(set(recording["phys_addr"].compressed())) == 20
    assert_balanced(recording.stats)


@pytest.mark.needs("prepared_sample", refused=True)
def test_a_filter_reads_page_sizes():
    options = in_pages(0, 20)
    options["where"] += " and data_pgsz == 4KiB and phys_addr != 0"
    assert len(pb.record("minor-faults", command(1, 20), **options)) == 20
    # Before the fault is handled there is no page.
    assert pb.record("page-faults", command(1, 20), **options).stats.undecided == 20


@pytest.mark.parametrize("filtered", [False, True])
def test_limit_keeps_exactly_so_many_and_ends_the_command(filtered):
    hold, never = os.pipe()
    lingering = pb.Command(argv(4, 500, "linger"), stdin=hold, stdout=subprocess.DEVNULL)
    recording = pb.record(
        "page-faults", lingering, limit=700, **in_pages(0, 2000) if filtered else {"period": 1}
    )
    os.close(hold)
    os.close(never)
    assert len(recording) == recording.stats.kept == 700
    assert recording.returncode == -signal.SIGTERM
    assert_balanced(recording.stats)


def test_duration_ends_the_command_and_a_clock_ticks_at_its_frequency():
    spin = pb.Command(["sh", "-c", "while :; do :; done"])
    recording = pb.record("cpu-clock", spin, frequency=500, duration=0.3, where="period > 0")
    assert recording.returncode == -signal.SIGTERM
    assert set(recording["period"]) == {2_000_000}
    assert len(recording) > 5
    assert_balanced(recording.stats)


def test_modifiers_choose_the_privilege_level():
    reads = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "count=1", "status=none"]
    user, kernel = (
        pb.record(f"page-faults:{level}", pb.Command(reads), period=1, fields=["user"]) for level in "uk"
    )
    assert len(user) > 10
    assert user["user"].all()
    assert len(kernel) > (200 if expected("x86_64") else 0)
    assert not kernel["user"].any()


@pytest.mark.needs("host")
def test_a_command_has_its_environment_folder_and_streams(tmp_path):
    with open(tmp_path / "out", "w") as out:
        script = [
            "sh",
            "-c",
            'echo "$GREETING $PWD"; echo more >&2; cat /dev/fd/$1; ls /dev/fd/$2 2>&-; exit 3',
            "sh",
        ]
        shared, private = os.pipe(), os.dup(out.fileno())
        os.set_inheritable(shared[0], True)
        os.write(shared[1], b"inherited")
        os.close(shared[1])
        script += [str(shared[0]), str(private)]
        environment = {"GREETING": "hello", "PATH": os.defpath}
        target = pb.Command(script, environment, tmp_path, subprocess.DEVNULL, out, subprocess.STDOUT)
        assert pb.record("page-faults", target).returncode == 3
    assert (tmp_path / "out").read_text().split() == ["hello", str(tmp_path), "more", "inherited"]
    os.close(shared[0])
    os.close(private)


def test_names_with_spaces_and_bytes_that_are_not_utf8(tmp_path):
    odd = tmp_path / os.fsdecode(b"a b\xff")
    shutil.copy(argv(1, 1)[0], odd)
    where = f"comm == $name and ip in mapping('a b*') and ip in symbol('touch') and addr >= {BASE}"
    output = tmp_path / os.fsdecode(b"out \xfe.data")
    options = {"params": {"name": odd.name}, "fields": ["comm"], "output": output}
    assert (
        pb.record("page-faults", pb.Command([odd, "1", "5"]), period=1, where=where, **options).stats.kept
        == 5
    )
    loaded = pb.load(output)
    assert loaded.top("comm") == [(odd.name, 5)]
    assert loaded.top("module") == [(str(odd), 5)]


@pytest.mark.needs("host")
def test_output_streams_to_a_file_instead_of_memory(tmp_path):
    recording = pb.record("page-faults", command(2, 400), output=tmp_path / "out.data", **in_pages(0, 800))
    loaded = pb.load(tmp_path / "out.data")
    assert len(recording) == 0
    assert loaded.stats == recording.stats
    assert sorted(loaded["addr"]) == addresses(0, 800)


@pytest.mark.needs("host")
def test_a_setuid_command_is_not_silently_empty(tmp_path):
    program = shutil.copy(argv(1, 1)[0], tmp_path)
    os.chown(program, 12, 34)
    os.chmod(program, 0o4755)
    with pytest.warns(UserWarning, match="setuid"):
        assert len(pb.record("page-faults", pb.Command([program, "1", "1"]), period=1)) == 0


@pytest.mark.needs("host")
def test_a_mapping_that_never_came_is_a_warning():
    with pytest.warns(UserWarning, match=r"no mapping .* matches `libx\.so\.6`.*libc\.so\.6"):
        pb.record("page-faults", command(1, 1), period=1, where="ip in mapping('libx.so.6')")


@pytest.mark.parametrize("seconds", [np.int64(600), np.float32(600)])
def test_a_duration_may_be_a_numpy_number(seconds):
    assert len(pb.record("page-faults", command(1, 3), duration=seconds, **in_pages(0, 3))) == 3


def test_the_smallest_ring_holds_a_copy_of_the_stack():
    recording = pb.record("page-faults", command(1, 1), stacks="dwarf", buffer_size=1, **in_pages(0, 1))
    assert recording.top("symbol") == [("touch", 1)]


def test_one_string_of_fields_is_a_list_with_commas():
    recording = pb.record("page-faults", command(1, 1), fields="addr, uid, cpu in {0, 1}")
    assert recording.columns[6:] == ("addr", "uid", "cpu in {0, 1}")


def test_a_notice_points_at_the_callers_line():
    with pytest.warns(UserWarning, match="libnone") as notices:
        pb.record("page-faults", command(1, 1), period=1, where="ip in mapping('libnone*')")
    assert notices[0].filename == __file__


@pytest.mark.needs("host")
def test_a_streamed_watchpoint_has_its_address_and_width(tmp_path):
    store = "import ctypes; ctypes.c_int.in_dll(ctypes.CDLL(None), 'opterr').value = -1"
    writer = pb.Command([sys.executable, "-c", store])
    pb.record(pb.Watchpoint("opterr"), writer, fields=["addr", "value"], output=tmp_path / "a.data")
    (row,) = pb.load(tmp_path / "a.data").where("signed(value) < 0")
    assert row.event == f"mem:{row.addr:#x}/4:w"
