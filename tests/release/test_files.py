"""The files that the release wrote open whole. make_files.py says how each was made."""

import json
import warnings

import pytest

import pyperfbpf as pb
from tests.release.contents import FILES, PAGES, contents

pytestmark = pytest.mark.usefixtures("app_names")

ROTATED = ["rotated-1", "rotated-2", "rotated-3"]
WHOLE = ["stacks", "dwarf", "missing", "extra", "events", "x86_64", "aarch64", *ROTATED]


def load(name):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return pb.load(FILES / f"{name}.data")


def correct(columns, recording):
    """Mends two wrong results of the release, in place: a level that was only missed, and IBS's third weight."""
    for name, values in columns.items():
        if name in ("mem_lvl", "mem_lvlnum"):
            values[:] = [
                15 if missed else level for level, missed in zip(values, misses(recording), strict=True)
            ]
        elif name in ("weight3", "retire_lat", "p_stage_cyc") and "ibs" in recording.events[0]:
            values[:] = [None] * len(values)


def misses(recording):
    return [word >> 5 & 6 == 4 for word in recording["data_src"].tolist()]


def assert_as_released(recording, name):
    expected, found = json.loads((FILES / f"{name}.json").read_text()), contents(recording)
    correct(expected["columns"], recording)
    for part in ("types", "columns"):
        assert [item for item in found[part].items() if item[0] in expected[part]] == [
            *expected[part].items()
        ]
    assert (found["stats"], found["returncode"]) == (expected["stats"], expected["returncode"])


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_gives_what_it_gave_the_release(name):
    assert_as_released(load(name), name)


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_can_be_saved_again(name, tmp_path):
    load(name).save(tmp_path / "again.data")
    assert_as_released(pb.load(tmp_path / "again.data"), name)


def test_a_file_that_is_cut_off_gives_its_whole_samples_and_a_warning():
    with pytest.warns(UserWarning):
        recording = pb.load(FILES / "cut.data")
    assert_as_released(recording, "cut")
    assert recording["addr"].tolist() == PAGES[:5]


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_every_field_and_constant_keeps_its_name_and_meaning(machine):
    recording, expected = load(machine), json.loads((FILES / f"{machine}-names.json").read_text())
    assert len(expected["fields"]) > 50 and len(expected["filters"]) > 50
    correct({name: values for name, (_, values) in expected["fields"].items()}, recording)
    missed = set(recording["time"][misses(recording)].tolist())
    for name, (dtype, values) in expected["fields"].items():
        assert (str(recording[name].dtype), recording[name].tolist()) == (dtype, values), name
    for text, times in expected["filters"].items():
        if text.startswith("mem_lvl =="):
            times = sorted({*times, *missed} if text.endswith(" na") else {*times} - missed)
        assert recording.where(text)["time"].tolist() == times, text


# The tests below take their expected values from sources/app.c, and not from the release's own reading.


@pytest.mark.parametrize("name", ["stacks", "dwarf"])
def test_stacks_have_their_names_and_lines(name):
    recording = load(name)
    assert (recording["addr"].tolist(), recording.returncode) == (PAGES, 3)
    for row in recording:
        places = [(frame.symbol, frame.line) for frame in row.stack[:3]]
        assert places == [("touch", 14), ("work", 22), ("_start", 29)]
    assert len(recording.where("stack has symbol('work') and ip in mapping('app')")) == 8


def test_missing_values_stay_missing():
    recording = load("missing")
    assert recording["mem.u8(addr - 4096)"].tolist() == [None, 1, 2, 3, 4, 5, 6, 7]
    assert recording["60 / (addr >> 12 & 3)"].tolist() == [None, 60, 30, 20] * 2


def test_extra_columns_come_back():
    recording = load("extra")
    assert recording["addr >> 12"].tolist() == [address >> 12 for address in PAGES]
    assert {(row.comm, row.uid, row.user, row.reg.ip - row.ip) for row in recording} == {("app", 0, True, 0)}


def test_several_events_stay_apart():
    recording = load("events")
    (every, eight), (_, four) = recording.top("event", weight=None)
    assert (eight, four) == (8, 4)
    assert recording.where("event == $name", {"name": every})["addr"].tolist() == PAGES


def test_rotated_files_hold_each_sample_once_and_each_has_names():
    parts = [load(name) for name in ROTATED]
    assert [row.addr for part in parts for row in part] == PAGES
    assert {row.stack[0].symbol for part in parts for row in part} == {"touch"}
    assert sum(part.stats.kept for part in parts) == 8
