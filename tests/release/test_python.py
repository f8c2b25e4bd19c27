"""The names and signatures of the release's Python API, and what a program can do with the objects it gets."""

import dataclasses
import importlib.metadata
import inspect
import json
import operator
import os
import pickle
import signal
from collections.abc import Mapping, MutableMapping

import pytest

import pyperfbpf as pb
import pyperfbpf.build
import pyperfbpf.errors
from tests.faults import fresh_pages, in_memory, touch
from tests.release.contents import FILES, PAGES, STATS

ERRORS = "BpfError EventError FilterError FormatError PrivilegeError TargetError UnsupportedError"
NAMES = f"""{ERRORS} Error BpfObject Cgroup Command Gate Named Process Profiler Recording Samples Stats System Thread
    Watchpoint features load record"""
OPTIONS = "period frequency where params fields stacks gate program count_by signal limit output buffer_size"
FEATURES = """profiling kfunc prepared_sample quiet_rejection hardware_events ibs watchpoints watch_value uprobes
    process_connector"""

# Each lambda has the signature that was released.
SIGNATURES = {
    "record": lambda event, target, *, duration=None: ...,
    "load": lambda path: ...,
    "features": lambda: ...,
    "build.compile_bpf": lambda source, output=None, *, flags=(): ...,
    "Profiler": lambda event, target=None: ...,
    "Profiler.start": lambda self, /: ...,
    "Profiler.stop": lambda self, /: ...,
    "Profiler.close": lambda self, /: ...,
    "Profiler.read": lambda self, /, timeout=None: ...,
    "Profiler.recording": lambda self, /: ...,
    "Profiler.set_filter": lambda self, /, where, params=None: ...,
    "Profiler.fileno": lambda self, /: ...,
    "Command": lambda argv, env=None, cwd=None, stdin=None, stdout=None, stderr=None: ...,
    "Process": lambda pid=None: ...,
    "Thread": lambda tid=None: ...,
    "Cgroup": lambda path: ...,
    "System": lambda cpus=None: ...,
    "Named": lambda glob: ...,
    "Watchpoint": lambda address_or_symbol, size=8, access="w": ...,
    "Gate.__init__": lambda self, /, scope="thread": ...,
    "Gate.inside": lambda function, binary=None: ...,
    "Gate.between": lambda start, stop, binary=None: ...,
    "Gate.close": lambda self, /: ...,
    "BpfObject": lambda path_or_bytes, constants=None, maps=None: ...,
    "BpfObject.close": lambda self, /: ...,
    "Samples.where": lambda self, /, expr, params=None: ...,
    "Samples.top": lambda self, /, by, n=None, weight="period": ...,
    "Samples.to_arrow": lambda self, /: ...,
    "Recording.where": lambda self, /, expr, params=None: ...,
    "Recording.top": lambda self, /, by, n=None, weight="period": ...,
    "Recording.save": lambda self, /, path: ...,
    "FilterError": lambda message, position=0: ...,
    "BpfError": lambda message, log="": ...,
}


def breaks(function, released):
    """The ways in which a call that suited `released` could now fail, or mean something else."""
    now, found = dict(inspect.signature(function).parameters), []
    positions = [new.name for new in now.values() if new.kind <= new.POSITIONAL_OR_KEYWORD]
    for position, old in enumerate(inspect.signature(released).parameters.values()):
        new = now.pop(positions[position] if old.kind == old.POSITIONAL_ONLY else old.name, None)
        if new is None or (new.kind == new.POSITIONAL_ONLY != old.kind):
            found.append(f"{old.name} is gone")
        elif old.kind == old.POSITIONAL_OR_KEYWORD and positions[position : position + 1] != [old.name]:
            found.append(f"{old.name} has moved")
        elif old.default is not old.empty and new.default != old.default:
            found.append(f"{old.name} has another default")
    single = [new for new in now.values() if new.kind not in (new.VAR_POSITIONAL, new.VAR_KEYWORD)]
    return found + [f"{new.name} is required" for new in single if new.default is new.empty]


@pytest.mark.parametrize(
    ("later", "count"),
    [
        (lambda a, b=1, new=0, *, c=2, other=None, **more: ..., 0),
        (lambda a=None, b=1, c=2: ..., 0),
        (lambda a, *, c=2: ..., 1),
        (lambda a, renamed=1, *, c=2: ..., 1),
        (lambda a, new=0, b=1, *, c=2: ..., 1),
        (lambda a, *, b=1, c=2: ..., 1),
        (lambda a, /, b=1, *, c=2: ..., 1),
        (lambda a, b=5, *, c=2: ..., 1),
        (lambda a, b=1, *, c=2, new: ..., 1),
    ],
)
def test_the_comparison_tells_additions_from_breaks(later, count):
    assert len(breaks(later, lambda a, b=1, *, c=2: ...)) == count


def test_every_name_is_exported():
    assert {name for name in pb.__all__ if hasattr(pb, name)} >= set(NAMES.split())
    assert "compile_bpf" in pyperfbpf.build.__all__


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature(name):
    assert breaks(operator.attrgetter(name)(pb), SIGNATURES[name]) == []


def test_the_command_and_the_setup_keyword_are_installed():
    points = importlib.metadata.distribution("pyperfbpf").entry_points
    names = {(point.group, point.name) for point in points}
    assert names >= {("console_scripts", "pyperfbpf"), ("distutils.setup_keywords", "bpf_objects")}


def test_errors_keep_their_bases_and_attributes():
    assert issubclass(pb.Error, Exception)
    for name in ERRORS.split():
        assert issubclass(getattr(pb, name), pb.Error) and getattr(pyperfbpf.errors, name) is getattr(
            pb, name
        )
    assert pb.BpfError("message", "the log").log == "the log"
    recording = pb.load(FILES / "extra.data")
    with pytest.raises(pb.FilterError) as caught:
        recording.where("user and adrr > 1")
    assert caught.value.position == 9
    # Tracebacks and warning filters show these three names, so programs have come to use them.
    assert {pb.Error, ValueError} <= set(pyperfbpf.errors.UsageError.__mro__)
    assert {pb.Error, KeyError} <= set(pyperfbpf.errors.UnknownName.__mro__)
    assert issubclass(pyperfbpf.errors.Notice, UserWarning)
    with pytest.raises(pyperfbpf.errors.UnknownName):
        recording["nothing"]
    with pytest.raises(pyperfbpf.errors.UsageError):
        pb.Profiler("page-faults", period=-1)


def test_stats_are_a_frozen_dataclass():
    values = {name: number for number, name in enumerate(STATS)}
    stats = pb.Stats(**values)
    assert [item for item in dataclasses.asdict(stats).items() if item[0] in values] == [*values.items()]
    assert {stats} == {pickle.loads(pickle.dumps(stats))} != {dataclasses.replace(stats, lost=99)}
    with pytest.raises(AttributeError):
        stats.seen = 1


def test_samples_and_rows():
    recording = pb.load(FILES / "extra.data")
    assert isinstance(recording, pb.Recording) and isinstance(recording, pb.Samples)
    assert recording.columns[:7] == ("ip", "pid", "tid", "time", "cpu", "period", "addr")
    assert len(recording) == 8 and "addr" in recording and "weight" not in recording
    assert recording.counts is None and not recording["addr"].flags.writeable
    assert recording.top("comm") == [("app", 8)]
    assert recording.to_arrow().column_names == list(recording.columns)
    first, second, *_ = recording
    assert first.addr == first["addr"] == PAGES[0] and first.reg.ip == first["reg.ip"] and "addr" in first
    assert {first} == {next(iter(recording))} != {second}


def assert_named_tuple(value, **fields):
    """Programs unpack, index, compare and rebuild these, so a new attribute cannot be a further item."""
    items = tuple(fields.values())
    assert isinstance(value, tuple) and (*value,) == items and value[-1] == items[-1]
    assert value == items and hash(value) == hash(items)
    assert {name: getattr(value, name) for name in fields} == value._asdict() == fields
    assert value._fields == type(value).__match_args__ == tuple(fields)
    assert value._replace(**{value._fields[0]: 7}) == (7, *items[1:])
    assert type(value)(*items) == type(value)(**fields) == pickle.loads(pickle.dumps(value)) == value


def test_a_frame_is_a_named_tuple_of_five(app_names):
    row = next(iter(pb.load(FILES / "stacks.data")))
    assert isinstance(row.stack, tuple)
    assert_named_tuple(
        row.stack[0], address=row.ip, symbol="touch", module="/opt/app", file="/opt/app.c", line=14
    )


def test_a_branch_is_a_named_tuple_of_four():
    row = next(iter(pb.load(FILES / "x86_64.data")))
    assert isinstance(row.branches, tuple) and isinstance(row.raw, bytes)
    assert_named_tuple(row.branches[0], source=0x1000, target=0x2000, mispredicted=True, cycles=5)


@pytest.mark.parametrize("suffix", [".html", ".pb.gz", ".folded"])
def test_a_suffix_chooses_the_format(suffix, tmp_path, app_names):
    path = tmp_path / f"out{suffix}"
    pb.load(FILES / "stacks.data").save(path=path)
    starts = {".html": b"<!doctype html", ".pb.gz": b"\x1f\x8b", ".folded": b"app;"}
    assert path.read_bytes().lower().startswith(starts[suffix])


def test_parquet_keeps_its_columns_and_metadata(tmp_path):
    import pyarrow.parquet

    pb.load(FILES / "stacks.data").save(tmp_path / "out.parquet")
    schema = pyarrow.parquet.read_schema(tmp_path / "out.parquet")
    columns = "host event time pid tid cpu comm ip period symbol module stack truncated"
    assert schema.names[:13] == columns.split() and "addr" in schema.names
    assert [part.name for part in schema.field("stack").type.value_type][:5] == [
        *("address", "symbol", "module", "file", "line")
    ]
    about = json.loads(schema.metadata[b"pyperfbpf"])
    assert about.keys() >= {"where", "stats", "machine"} and about["stats"].keys() >= set(STATS)
    assert about["machine"]["host"] == "example"


def test_features_keep_their_names():
    assert pb.features().keys() >= set(FEATURES.split())


def test_every_option_can_be_given_its_default():
    options = {**dict.fromkeys(OPTIONS.split()), "stacks": False}
    assert len(pb.record("page-faults", pb.Command(["true"]), duration=None, **options).columns) >= 6


@pytest.mark.parametrize("stacks", [True, "fp", "dwarf"])
def test_the_options_of_sampling(stacks, tmp_path):
    memory, gate = fresh_pages(8), pb.Gate()
    options = {"stacks": stacks, "gate": gate, "signal": signal.SIGWINCH, "limit": 3, "buffer_size": 1 << 20}
    with (
        pb.Profiler("page-faults", pb.Thread(), output=tmp_path / "x.data", **in_memory(memory), **options),
        gate,
    ):
        touch(memory)
    gate.close()
    recording = pb.load(tmp_path / "x.data")
    assert len(recording) == 3 and all(row.stack for row in recording)


def test_counts():
    recording = pb.record(
        "page-faults", pb.Command(["true"]), frequency=1000, count_by=["addr >> 21", "comm"]
    )
    assert recording.counts.columns == ("addr >> 21", "comm", "count", "period", "overflow")
    assert recording.counts["count"].sum() == recording.stats.consumed > 0


def test_a_profiler_is_a_context_and_an_iterable():
    assert hasattr(pb.Profiler, "__aiter__")
    with pb.Profiler("page-faults", pb.Command(["true"]), period=1) as profiler:
        assert profiler.fileno() >= 0
        batches = list(profiler)
    assert all(isinstance(batch, pb.Samples) for batch in batches)
    assert sum(map(len, batches)) == profiler.stats.delivered > 0


def test_the_members_of_a_bpf_object():
    with pb.BpfObject((FILES / "user.bpf.o").read_bytes(), {"step": 5}) as bpf:
        assert all(isinstance(names, Mapping) for names in (bpf.programs, bpf.maps, bpf.globals, bpf.types))
        assert set(bpf.maps) == {"samples", "numbers", "addresses"}
        bpf.globals["calls"] = 2
        bpf.globals.calls += 1
        assert (bpf.globals.calls, bpf.globals["step"].value) == (3, 5)

        table, ring, program = bpf.maps["samples"], bpf.maps["addresses"], bpf.programs["at_exit"]
        assert isinstance(table, MutableMapping) and (table.name, table.max_entries) == ("samples", 64)
        table[table.key_type(1)] = table.value_type(pid=4)
        keys, values = table.to_numpy()
        assert (keys.tolist(), values["pid"].tolist()) == ([1], [4])
        table.clear()
        bpf.maps["numbers"].view()[2] = 9
        assert not table and bpf.maps["numbers"][2] == 9

        ring.value_type = bpf.types["sample"]
        assert (ring.name, ring.read(0), list(ring)) == ("addresses", [], [])
        assert breaks(ring.read, lambda timeout=None: ...) == []

        assert (program.name, program.section) == ("at_exit", "raw_tp/sched_process_exit")
        assert not breaks(
            program.attach, lambda binary=None, function=None, *, offset=0, pid=None, cookie=0: ...
        )
        assert not breaks(program.attach_perf_event, lambda fd: ...)
        with program.attach() as link:
            link.close()
        assert all(os.fstat(member.fileno()) for member in (table, ring, program))


def test_libbpf_speaks_through_its_logger(caplog):
    with caplog.at_level("DEBUG", "pyperfbpf.libbpf"), pb.BpfObject(FILES / "user.bpf.o"):
        assert "pyperfbpf.libbpf" in {record.name for record in caplog.records}
