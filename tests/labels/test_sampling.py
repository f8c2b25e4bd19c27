"""Labels as the kernel side reads them, against workloads that know the labels of each fault."""

import asyncio
import contextvars
import ctypes
import gc
import mmap
import subprocess
import sys
import threading
import time
import tracemalloc
from collections import Counter

import pytest

import pyperfbpf as pb
from pyperfbpf import labels
from pyperfbpf.errors import Notice
from tests.labels.scenes import FIELDS, PAGES, assert_exact, elsewhere, here, lone_module, options, pages
from tests.python.interpreters import DEBIAN, VERSIONS, python
from tests.workloads.labelled import TASKS, Scenes

pytestmark = pytest.mark.filterwarnings("error::pyperfbpf.errors.Notice")
host = pytest.mark.needs("host")
SCENES = ["crowd_first", "nesting", "texts", "tasks", "inheritance", "threads", "crowds"]
BY_TASK = {str(number): number + 1 for number in range(TASKS)} | {None: TASKS}


@pytest.fixture(scope="module")
def all_tasks():
    return here("tasks")


@pytest.mark.kernel
def test_labels_are_exact_in_this_process():
    recording, expected = here("nesting", "texts", "inheritance", "crowds")
    assert_exact(recording, expected)


@pytest.mark.kernel
def test_labels_filter_and_count_in_another_process(tmp_path):
    where, keys = "label.route != '/b' or label.task == 'no such'", ["label.route", "label.tenant"]
    recording, _ = elsewhere(tmp_path, [sys.executable, "-S"], "nesting", where=where, count_by=keys)
    counts = zip(*(recording.counts[name].tolist() for name in (*keys, "count")), strict=True)
    assert list(counts) == [("/a", "t", 2)]


@host
@pytest.mark.parametrize("version", VERSIONS + DEBIAN)
def test_labels_are_exact_in_every_version(tmp_path, version):
    assert_exact(*elsewhere(tmp_path, [python(version)], *SCENES, "fork"))


@host
def test_labels_are_exact_with_uvloop(tmp_path):
    assert_exact(*here("uvloop", "threads"))
    assert_exact(*elsewhere(tmp_path, [sys.executable], "uvloop"))


@host
def test_fifty_tasks_are_counted_exactly(tmp_path, all_tasks):
    assert_exact(*all_tasks)
    assert dict(all_tasks[0].top("label.task")) == BY_TASK
    for recording, _ in (
        here("tasks", count_by="label.task"),
        elsewhere(tmp_path, [sys.executable], "tasks", count_by=[" Label.Task "]),
    ):
        assert dict(recording.counts.top("label.task")) == BY_TASK
        assert recording.counts.where("label.task == '7'")["count"].tolist() == [8]


def spin_a():
    sum(range(50))


def spin_b():
    sum(range(50))


@host
def test_a_timer_never_finds_a_function_under_another_s_label():
    """Timer interrupts land anywhere, also in the middle of a change of labels, of context or of thread."""

    async def task(name, spin):
        while time.thread_time() < 0.25:
            with pb.label(task=name, route=str(time.monotonic_ns())):
                spin()
                await asyncio.sleep(0)
                spin()

    async def main():
        await asyncio.gather(task("spin_a", spin_a), task("spin_b", spin_b))

    threads = [threading.Thread(target=lambda: asyncio.run(main())) for _ in range(3)]
    with pb.Profiler("cpu-clock", period=100_000, stacks="python", fields="label.task") as profiler:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    recording = profiler.recording()
    for name in ("spin_a", "spin_b"):
        assert set(recording.where(f"stack has python('{name}')")["label.task"].tolist()) == {name}


@host
def test_any_text_is_a_key():
    recording, expected = here("texts", "nesting", "texts", count_by="label.route")
    assert dict(recording.counts.top("label.route")) == Counter(each.get("route") for each in expected)


@host
@pytest.mark.parametrize(
    ("where", "wanted"),
    [
        ("label.task == '7'", lambda task: task == "7"),
        ("'7' != LABEL.Task", lambda task: task not in ("7", None)),
        ("label.task in $even", lambda task: task is not None and int(task) % 2 == 0),
        ("label.task not in $none", lambda task: task is not None),
        ("label.task == '7' or label.route == '/a' or label.task == '9'", lambda task: task in ("7", "9")),
        (
            " or ".join(f"(pid != {n} and label.task == '{n}')" for n in range(2, 6)),
            lambda t: 2 <= int(t or 0) < 6,
        ),
    ],
    ids=range(6),
)
def test_filters_agree_live_and_on_recordings(all_tasks, where, wanted):
    params = {"even": {str(number) for number in range(0, 2000, 2)}, "none": set()}
    kept, expected = here("tasks", where=where, params=params)
    assert pages(kept) == [page for page, each in enumerate(expected) if wanted(each.get("task"))]
    assert pages(all_tasks[0].where(where, params)) == pages(kept)


@host
def test_a_filter_on_labels_can_come_later():
    with Scenes(pb.label) as scenes, pb.Profiler("page-faults", **options(fields=["addr"])) as profiler:
        profiler.set_filter(f"{PAGES} and label.route == '/b'")
        scenes.nesting()
    assert pages(profiler.recording()) == [2]
    assert profiler.stats.undecided >= 2


@host
@pytest.mark.parametrize("stacks", [True, "dwarf", "python", "mixed"])
def test_labels_go_with_stacks(stacks):
    recording, expected = here("nesting", "texts", stacks=stacks)
    assert_exact(recording, expected)
    assert all(len(stack) for stack in recording["stack"])
    if stacks != "dwarf":
        counts = here("nesting", stacks=stacks, count_by=["label.route", "stack"])[0].counts
        assert dict(counts.top("label.route")) == {"/a": 2, "/b": 1, None: 2}
        if stacks == "python":
            assert {stack[1].symbol for stack in counts["stack"]} == {"Scenes.nesting"}


@host
def test_sixteen_full_labels_fit_in_a_sample():
    full = {f"n{number}": chr(ord("a") + number) * 256 for number in range(16)}
    fields = [f"label.{name}" for name in full]
    for how in ({"fields": fields, "stacks": "mixed"}, {"count_by": fields}):
        with (
            Scenes(pb.label) as scenes,
            pb.Profiler("page-faults", **options(**how)) as profiler,
            pb.label(**full),
        ):
            scenes.fault()
        found = profiler.recording()
        assert [(found.counts or found)[field].tolist() for field in fields] == [
            [value] for value in full.values()
        ]
    with pytest.raises(pb.Error, match="can carry 16 labels, not 17"):
        pb.Profiler("page-faults", fields=[*fields, "label.one_more"])


@host
def test_a_block_that_began_before_the_profiler_is_seen(tmp_path):
    program = (
        "import labels\nwith labels.label(route='/early'):\n print(flush=True); input(); b'x' * (1 << 22)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], env=lone_module(tmp_path), **pipes) as process:
        process.stdout.readline()
        with pb.Profiler("page-faults", pb.Process(process.pid), period=1, fields="label.route") as profiler:
            process.communicate(b"\n")
    assert dict(profiler.recording().top("label.route"))["/early"] >= 2


@host
def test_a_program_without_python_has_no_labels():
    recording = pb.record("page-faults", pb.Command(["true"]), period=1, fields="label.route")
    assert recording.top("label.route") == [(None, len(recording))]


@host
def test_an_interpreter_that_we_do_not_know_has_no_labels_and_gets_a_notice(tmp_path):
    with pytest.warns(Notice, match=r"python3\.9 is not one of CPython .* labels"):
        recording, expected = elsewhere(tmp_path, [python("3.9")], "nesting")
    assert_exact(recording, [{}] * len(expected))


@host
def test_variables_whose_hashes_collide_are_told_apart():
    """A variable's hash is that of its address, xor its name's. So one made where another just was can have any."""

    class Name(str):
        wanted = 0

        def __hash__(self):
            return Name.wanted

    def twin():
        name = Name("twin")
        for _ in range(1000):
            variable = contextvars.ContextVar(name)
            if hash(variable) == hash(labels._variable):
                return variable
            Name.wanted ^= hash(variable) ^ hash(labels._variable)
            del variable
        pytest.skip("this allocator does not reuse an address at once")

    def work(scenes):
        twin().set(b"other")
        scenes.nesting()
        twin().set(b"another")
        scenes.nesting()

    with Scenes(pb.label) as scenes, pb.Profiler("page-faults", **options()) as profiler:
        contextvars.Context().run(work, scenes)
    assert_exact(profiler.recording(), scenes.expected)


@host
@pytest.mark.parametrize("trouble", ["a later version", "too many variables"])
def test_labels_that_cannot_be_read_are_counted(trouble):
    def work(scenes):
        if trouble == "a later version":
            with pb.label(route="/a"):
                record = labels._variable.get()
            labels._variable.set(record[:8] + b"\2" + record[9:])
        else:
            for number in range(5000):
                contextvars.ContextVar("other").set(number)
        for _ in range(3):
            scenes.fault()

    with (
        pytest.warns(Notice, match="the labels of 3 samples could not be read"),
        Scenes(pb.label) as scenes,
        pb.Profiler("page-faults", **options()) as profiler,
    ):
        contextvars.Context().run(work, scenes)
    assert_exact(profiler.recording(), scenes.expected)


@host
def test_a_record_in_a_page_that_cannot_be_read_is_counted():
    """The record is the only object in its pages, so that nothing trips over them while they are forbidden."""

    def work(scenes):
        labels._variable.set(record := bytes(64 << 20))
        page, protect = ctypes.c_void_p(id(record) & -mmap.PAGESIZE), ctypes.CDLL(None).mprotect
        assert protect(page, mmap.PAGESIZE, 0) == 0
        scenes.fault()
        protect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE)

    with (
        pytest.warns(Notice, match="the labels of 1 samples could not be read"),
        Scenes(pb.label) as scenes,
        pb.Profiler("page-faults", **options()) as profiler,
    ):
        gc.disable()  # It would look at the record.
        try:
            contextvars.Context().run(work, scenes)
        finally:
            gc.enable()
    assert_exact(profiler.recording(), [{}])


@host
def test_a_full_table_of_counts_overflows_in_one_row():
    with Scenes(pb.label) as scenes, pb.Profiler("page-faults", **options(count_by="label.task")) as profiler:
        for number in range(65_536 + 100):
            with pb.label(task=str(number)):
                scenes.fault()
    counts = profiler.recording().counts
    assert counts.top("label.task", 1) == [(None, 100)]
    assert counts["overflow"].sum() == 1
    assert set(counts["label.task"].compressed()) == set(map(str, range(65_536)))


@host
def test_a_profiler_keeps_no_value_that_it_has_handed_over():
    def held_after(requests):
        for number in requests:
            with pb.label(task=f"{number:0200}"):
                scenes.fault()
            if number % 1000 == 999:
                assert len(set(profiler.read()["label.task"].tolist())) == 1000
        scenes.expected[:] = [None] * len(scenes.expected)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with Scenes(pb.label) as scenes, pb.Profiler("page-faults", **options(fields="label.task")) as profiler:
        tracemalloc.start()
        try:
            first, second = held_after(range(2000)), held_after(range(2000, 12_000))
        finally:
            tracemalloc.stop()
    assert second - first < 1 << 20  # The values alone would take 2.5 MB.


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"where": "label.route > 'a'"}, "can only be compared with == or !="),
        ({"where": "label.route == 5"}, "takes a name in quotes"),
        ({"where": "label.route"}, "holds strings, not numbers"),
        ({"where": "label == 'a'"}, "For example: label.route == '/cart'"),
        ({"where": f"label.route == '{'x' * 257}'"}, "can have 256 bytes"),
        ({"where": f"label.{'x' * 65} == 'a'"}, "can have 64 bytes"),
        ({"fields": [f"label.{'x' * 65}"]}, "can have 64 bytes"),
        ({"fields": ["label.route + 1"]}, "holds strings, not numbers"),
        ({"count_by": ["label"]}, "For example: label.route"),
    ],
    ids=range(9),
)
def test_mistakes_are_named(given, message):
    with pytest.raises(pb.Error, match=message):
        pb.Profiler("page-faults", **given)


@host
def test_a_label_that_was_not_recorded_is_an_error():
    recording, _ = here("nesting", fields=FIELDS[:2])
    for use in (recording.__getitem__, recording.top, lambda name: recording.where(f"{name} == 'a'")):
        with pytest.raises(
            pb.Error, match=r'(?s)`label.user_id` was not recorded.*fields=\["label.user_id"\]'
        ):
            use("label.user_id")
        with pytest.raises(pb.Error, match=r"Did you mean `label.route`"):
            use("label.ruote")
