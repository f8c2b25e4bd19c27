import pyperfbpf as pb
from tests.fields.stores import samples_of
from tests.formats import callers
from tests.formats.callers import PATHS, SHOWN, folded
from tests.formats.consumers import pprof_top
from tests.release.contents import FILES
from tests.support import workload


def test_paths_begin_with_the_threads_name(plain, tmp_path):
    plain.save(tmp_path / "a.folded")
    assert folded(tmp_path / "a.folded") == PATHS
    lines = (tmp_path / "a.folded").read_text().splitlines()
    assert all(line.startswith("callers;") for line in lines)


def test_without_stacks_and_weighted_by_period(tmp_path):
    callers.record(period=10).save(tmp_path / "a.folded")
    assert (tmp_path / "a.folded").read_text() == "callers;touch 440\n"


def test_hostile_text_stays_in_its_frame(hostile, tmp_path):
    hostile.save(tmp_path / "a.folded")
    names = {name: shown.replace(";", r"\x3b") for name, shown in SHOWN.items()}
    expected = {";".join(names.get(f, f) for f in path.split(";")): n for path, n in PATHS.items()}
    assert folded(tmp_path / "a.folded") == expected


def test_counts(counted_stacks, counted_keys, tmp_path):
    counted_stacks.save(tmp_path / "a.folded")
    assert folded(tmp_path / "a.folded") == PATHS
    counted_keys.save(tmp_path / "a.folded")
    assert folded(tmp_path / "a.folded") == {f"addr / 4096 % 4 = {key:#x};user = 1": 110 for key in range(4)}


def test_the_overflow_of_counts_is_apart_from_missing_keys(plain, tmp_path):
    arrays = {"weight": [0, 5, 0], "count": [1, 2, 4], "period": [10, 20, 40], "overflow": [0, 0, 1]}
    counts = samples_of(arrays, absent={"weight": [0, 0, 1]})
    pb.Recording(plain._store, (), plain._history, stats=plain.stats, counts=counts).save(
        tmp_path / "a.folded"
    )
    assert folded(tmp_path / "a.folded") == {"weight = [missing]": 10, "weight = 5": 20, "[overflow]": 40}


def test_several_events_have_a_root_each(tmp_path):
    recording = pb.load(FILES / "events.data")
    recording.save(tmp_path / "a.folded")
    paths = folded(tmp_path / "a.folded")
    for event, period in recording.top("event"):
        assert sum(n for path, n in paths.items() if path.startswith(event + ";")) == period


def test_no_samples(nothing, tmp_path):
    nothing.save(tmp_path / "a.folded")
    assert (tmp_path / "a.folded").read_bytes() == b""


def test_a_stack_deeper_than_the_kernel_takes_is_marked(tmp_path):
    recording = callers.record(workload("callers.c", "-DDEPTH=200"), stacks="fp")
    recording.save(tmp_path / "a.folded")
    assert folded(tmp_path / "a.folded")[f"callers;[truncated];{'down;' * 126}touch"] == 40
    recording.save(tmp_path / "a.pb.gz")
    assert pprof_top(tmp_path / "a.pb.gz")["[truncated]"] == (0, 40)
