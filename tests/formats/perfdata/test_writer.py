"""Our own files: what comes back, what perf makes of them, and what survives a failure."""

import os
import re
import resource
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pyperfbpf.errors import Error, FormatError, Notice, UsageError
from pyperfbpf.fields.store import EventInfo
from pyperfbpf.formats.perfdata.writer import Writer
from pyperfbpf.perf.attr import Attr
from pyperfbpf.recording import Recording, load
from pyperfbpf.symbols.history.history import History
from tests.fields.stores import samples_of
from tests.formats.perfdata.tools import (
    FAULTS,
    MACHINE,
    SIDEBAND,
    everything,
    perf_named,
    ragged,
    rich,
    run,
    script,
    simple,
    stats,
)

pytestmark = pytest.mark.filterwarnings("error")
both_perfs = pytest.mark.parametrize("version", ["packaged", "6.12"])
VERSION_1 = Path(__file__).with_name("version1.data")


def writer(path, **options):
    return Writer(path, FAULTS, MACHINE, ["ip", "addr"], "addr > 0", **options)


def recording_of(store, **options):
    return Recording(store, ["ip"], History(MACHINE), stats=stats(store.length), **options)


def test_everything_comes_back(tmp_path):
    rich().save(tmp_path / "rich.data")
    loaded = load(tmp_path / "rich.data")
    assert everything(loaded) == everything(rich())
    assert loaded["value"].tolist() == [2**64 - 1, 5, None]
    assert loaded["event"].tolist() == ["page-faults:u"] * 3
    assert (tmp_path / "rich.data").stat().st_mode & 0o777 == 0o600


def test_a_file_of_version_1_still_opens():
    assert everything(load(VERSION_1)) == everything(rich())


def test_a_newer_version_is_refused(tmp_path):
    content = bytearray(VERSION_1.read_bytes())
    content[112] = 99
    (tmp_path / "new.data").write_bytes(content)
    with pytest.raises(FormatError, match=r"version 99.*Upgrade pyperfbpf"):
        load(tmp_path / "new.data")


@both_perfs
def test_perf_skips_the_extension(version, tmp_path):
    rich().save(tmp_path / "rich.data")
    perf = perf_named(version)
    assert script(perf, tmp_path / "rich.data", "comm,tid,cpu,event,addr,weight", "-G") == [
        ["app", "10", "[000]", "page-faults:u:", "0", "300"],
        ["app", "10", "[001]", "page-faults:u:", "1000", "0"],
        ["app", "10", "[002]", "page-faults:u:", "2000", "9"],
    ]
    report = run(perf, "report", "-i", tmp_path / "rich.data", "--stdio", "--header")
    assert "hostname : example" in report
    assert "Total Lost Samples: 2" in report


@both_perfs
def test_perf_decodes_ibs_registers(version, tmp_path):
    data3 = 1 | 1 << 7 | 1 << 17 | 321 << 32  # a load that missed, with a valid address, in 321 cycles
    raw = struct.pack("<I7Q", 0x3FF & ~(1 << 5), 3 << 17, 0x400000, 0, 0, data3, 0xABC000, 0)
    store = simple(1)
    event = EventInfo("ibs_op//", Attr(11, period=65536).pack(), ibs="op")
    recording_of(replace(store, arrays={**store.arrays, "raw": ragged([raw], "u1")}, events=(event,))).save(
        tmp_path / "ibs.data"
    )
    dump = run(perf_named(version), "report", "-D", "-i", tmp_path / "ibs.data")
    assert re.search(r"LdOp 1 .*DcMiss 1 .*DcMissLat +321", dump)
    assert "IbsDCLinAd:\t0000000000abc000" in dump
    assert load(tmp_path / "ibs.data")["ibs.dc_miss_lat"].tolist() == [321]
    perfs_own = bytearray((tmp_path / "ibs.data").read_bytes())
    perfs_own[104:112] = bytes(8)  # without the extension, the PMU's name tells that this is IBS
    (tmp_path / "ibs.data").write_bytes(perfs_own)
    assert load(tmp_path / "ibs.data")["ibs.dc_miss_lat"].tolist() == [321]


def test_batches_out_of_order_with_marks_in_only_one(tmp_path):
    file = writer(tmp_path / "perf.data")
    file.write(simple(0), SIDEBAND, stats(0))
    file.write(simple(150_000, first=2), [], stats(150_000))
    file.write(replace(simple(2), absent={"addr": np.array([False, True])}), [], stats(150_002))
    file.close(stats(150_002), returncode=0)
    loaded = load(tmp_path / "perf.data")
    assert loaded["addr"].tolist() == [0, None, *range(2 << 12, 150_002 << 12, 1 << 12)]
    assert (loaded.stats, loaded.returncode, loaded.columns) == (stats(150_002), 0, ("ip", "addr", "event"))


def test_more_than_64_arrays(tmp_path):
    store = simple(100)
    more = {f"addr + {n}": np.full(100, n, np.uint64) for n in range(100)}
    absent = {name: np.arange(100) == n for n, name in enumerate(more)}
    recording = recording_of(replace(store, arrays={**store.arrays, **more}, absent=absent))
    recording.save(tmp_path / "wide.data")
    assert everything(load(tmp_path / "wide.data")) == everything(recording)


def test_a_full_copy_of_the_stack_makes_room(tmp_path):
    store = simple(2)
    store = replace(store, arrays={**store.arrays, "user_stack": ragged([b"a" * 65500, b"b" * 9], "u1")})
    with pytest.warns(Notice, match="shortened"):
        recording_of(store).save(tmp_path / "deep.data")
    assert load(tmp_path / "deep.data")._store.ragged("user_stack").lengths.tolist() == [64988, 9]


@both_perfs
def test_no_samples(version, tmp_path):
    recording_of(simple(0)).save(tmp_path / "empty.data")
    assert len(load(tmp_path / "empty.data")["addr"]) == 0
    assert run(perf_named(version), "evlist", "-i", tmp_path / "empty.data") == "page-faults:u\n"


@both_perfs
def test_the_file_is_valid_after_every_system_call(version, tmp_path, monkeypatch):
    """So it is valid wherever SIGKILL strikes."""
    path, states, pwrite = tmp_path / "perf.data", {}, os.pwrite

    def watched(*arguments):
        written = pwrite(*arguments)
        states[path.read_bytes()] = None
        return written

    monkeypatch.setattr(os, "pwrite", watched)
    file = writer(path)
    file.write(simple(1), SIDEBAND, stats(1))
    file.write(simple(50, first=1), [], stats(51))
    monkeypatch.undo()
    file.abandon()
    counts = []
    for state in states:
        path.write_bytes(state)
        with pytest.warns(Notice, match="never closed"):
            loaded = load(path)
        assert loaded.stats.delivered == len(loaded)
        assert script(perf_named(version), path, "event,ip") == [
            ["page-faults:u:", f"{0x400000 + n:x}"] for n in range(len(loaded))
        ]
        counts.append(len(loaded))
    assert counts == sorted(counts)
    assert set(counts) == {0, 1, 51}


@pytest.fixture
def small_disk():
    """No file may pass 64 KiB. A write then fails as on a full disk: short first, and next with an error."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    class Limit:
        def __enter__(self):
            resource.setrlimit(resource.RLIMIT_FSIZE, (65536, limits[1]))

        def __exit__(self, *_):
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    return Limit()


def test_a_full_disk_keeps_what_was_written(tmp_path, small_disk):
    file = writer(tmp_path / "perf.data")
    with small_disk:
        file.write(simple(1000), SIDEBAND, stats(1000))
        with pytest.raises(Error, match=r"Make room.*first 1,000 samples"):
            file.write(simple(1000, first=1000), [], stats(2000))
        file.close(stats(2000))
    assert load(tmp_path / "perf.data").stats == stats(1000, lost=1000)
    assert len(script(perf_named("packaged"), tmp_path / "perf.data", "ip")) == 1000


def test_a_full_disk_spares_the_older_file(tmp_path, small_disk):
    path = tmp_path / "perf.data"
    path.write_text("older")
    with small_disk:
        with pytest.raises(Error, match="Make room"):
            recording_of(simple(5000)).save(path)
        file = writer(path)
        with pytest.raises(Error, match="Make room"):
            file.write(simple(5000), [], stats(5000))
        file.close(stats(5000))
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"perf.data": "older"}


def test_the_older_file_gives_way_to_the_first_sample(tmp_path):
    path = tmp_path / "perf.data"
    path.write_text("older")
    writer(path, keep_old=True).abandon()
    writer(tmp_path / "new.data").abandon()
    assert os.listdir(tmp_path) == ["perf.data"]
    file = writer(path, keep_old=True)
    file.write(simple(0), SIDEBAND, stats(0))
    assert path.read_text() == "older"
    file.write(simple(1), [], stats(1))
    assert (tmp_path / "perf.data.old").read_text() == "older"
    file.close(stats(1))
    assert len(load(path)) == 1
    with pytest.raises(UsageError, match="closed"):
        file.write(simple(1), [], stats(2))


def test_a_link_is_followed(tmp_path):
    (tmp_path / "link.data").symlink_to("real.data")
    rich().save(tmp_path / "link.data")
    assert (tmp_path / "link.data").is_symlink()
    assert len(load(tmp_path / "real.data")) == 3


@pytest.mark.parametrize(
    ("name", "cause"), [("no/perf.data", "folder does not exist"), (".", "is a folder"), ("fifo", "pipe")]
)
def test_a_bad_path_fails_at_once(name, cause, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(Error, match=cause):
        writer(tmp_path / name)
    assert os.listdir(tmp_path) == ["fifo"]


def test_counts_do_not_go_in_a_perf_data(tmp_path):
    with pytest.raises(UsageError, match=r"\.parquet"):
        recording_of(simple(0), counts=samples_of({"count": [1], "overflow": [0]})).save(
            tmp_path / "counts.data"
        )
    assert not os.listdir(tmp_path)


def test_where_keeps_the_account():
    kept = rich().where("uid > 0")
    assert (kept.stats.seen, kept.stats.filtered, kept.stats.kept, kept.stats.delivered) == (605, 101, 4, 2)
