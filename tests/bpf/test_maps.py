import ctypes
import os
import threading

import numpy as np
import pytest

from pyperfbpf.bpf.object import BpfObject
from pyperfbpf.bpf.raw import MapType, RawMap
from pyperfbpf.errors import BpfError, UnknownName, UsageError
from tests.bpf.objects import PREAMBLE, from_text, image, run

pytestmark = pytest.mark.kernel

KEY = {"small": 1, "big": 1 << 40, "name": "abc"}


def test_python_reads_what_c_wrote(bpf):
    run(bpf)
    structs = bpf.maps["structs"]
    [(key, value)] = structs.items()
    assert isinstance(key, ctypes.Structure) and isinstance(value, structs.value_type)
    assert (key.small, key.big, key.name) == (1, 1 << 40, b"abc")
    assert (value.delta, value.low, value.high) == (-2, 5, -200)
    assert (value.word, value.bytes, value.colour) == (0x04030201, [1, 2, 3, 4], bpf.types["colour"].BLUE)
    for spelling in (key, KEY, (1, 1 << 40, b"abc"), structs.key_type(**KEY), structs.to_numpy()[0][0]):
        assert structs[spelling] == value


def test_a_hash_behaves_as_a_dict(bpf):
    numbers = bpf.maps["numbers"]
    numbers.update({1: 10, 2: 20, np.uint64(3): ctypes.c_uint64(2**64 - 1)})
    numbers[1] += 5
    assert dict(numbers) == dict(numbers.items()) == {1: 15, 2: 20, 3: 2**64 - 1}
    assert isinstance(numbers[1], ctypes.c_uint64) and numbers[1].value == 15
    assert sorted(numbers) == [1, 2, 3] and sum(numbers.values()) == 2**64 + 34
    assert bytes(numbers[1]) == (15).to_bytes(8, "little")
    assert f"{numbers[2]:#x} {numbers[2]}" == "0x14 20"
    assert numbers.pop(2) == 20 and 2 not in numbers and numbers.get(2) is None and len(numbers) == 2
    with pytest.raises(KeyError):
        del numbers[2]
    numbers.clear()
    assert not numbers and list(numbers.items()) == [] and numbers.to_numpy()[0].shape == (0,)


def test_items_are_a_snapshot(bpf):
    numbers = bpf.maps["numbers"]
    numbers[1] = 2
    items, values = numbers.items(), numbers.values()
    numbers[3] = 4
    bpf.close()
    assert list(items) == [(1, 2)] and (1, 2) in items and len(values) == 1 and 4 not in values


def test_text_keys(bpf):
    names = bpf.maps["names"]
    names["é"] = 1
    names[b"0123456789abcdef"] = 2
    assert dict(names) == {"é".encode(): 1, b"0123456789abcdef": 2}
    assert sorted(names.to_numpy()[0]) == [b"0123456789abcdef", "é".encode()]


def test_a_full_hash_says_so_and_an_lru_evicts(bpf):
    names, recent = bpf.maps["names"], bpf.maps["recent"]
    names.update(dict.fromkeys("abcd", 0))
    with pytest.raises(BpfError, match="max_entries is 4"):
        names["e"] = 0
    recent.update({key: key for key in range(2000)})
    assert recent[1999] == 1999 and len(recent) <= 1024


def test_arrays(bpf):
    array = bpf.maps["array"]
    array[7] = -5
    assert list(array.values()) == [0] * 7 + [-5] and 8 not in array
    with pytest.raises(UsageError, match="every key exists"):
        del array[0]
    with pytest.raises(BpfError, match="max_entries is 8"):
        array[8] = 0
    with pytest.raises(UsageError, match="BPF_F_MMAPABLE"):
        array.view()
    array.clear()
    assert list(array.values()) == [0] * 8


def test_a_view_is_live_both_ways(bpf):
    view = bpf.maps["shared"].view()
    view[5] = 9
    run(bpf, 3)
    assert view.dtype == np.uint32 and view.tolist() == [3, 0, 0, 0, 0, 9, 0, 0]
    assert bpf.maps["shared"][5] == 9


def test_per_cpu_values(bpf):
    allowed = os.sched_getaffinity(0)
    try:
        for cpu in allowed:
            os.sched_setaffinity(0, {cpu})
            run(bpf, cpu + 1)
    finally:
        os.sched_setaffinity(0, allowed)
    counts = bpf.maps["per_cpu"][0]
    assert counts == [cpu + 1 if cpu in allowed else 0 for cpu in range(len(counts))]
    assert bpf.maps["per_cpu"].to_numpy()[1].tolist() == [list(counts), [0] * len(counts)]

    events = bpf.maps["per_cpu_hash"]
    events[4] = [(cpu, cpu + 7) for cpu in range(len(counts))]
    assert [event.square for event in events[4]] == [cpu + 7 for cpu in range(len(counts))]
    assert events.to_numpy()[1]["number"].tolist() == [list(range(len(counts)))]
    with pytest.raises(UsageError, match="per-CPU"):
        bpf.maps["per_cpu"][0] = 1


def test_batches_join_up(monkeypatch, bpf):
    monkeypatch.setattr("pyperfbpf.bpf.raw._BATCH_BYTES", 16)  # smaller than some buckets
    expected = {key * 7919: key for key in range(1000)}
    bpf.maps["numbers"].update(expected)
    keys, values = bpf.maps["numbers"].to_numpy()
    assert sorted(zip(keys.tolist(), values.tolist(), strict=True)) == sorted(expected.items())
    bpf.maps["array"].update({key: key for key in range(8)})
    assert list(bpf.maps["array"].items()) == [(key, key) for key in range(8)]


@pytest.mark.parametrize(
    ("name", "key", "value", "message"),
    [
        ("numbers", -1, 0, "-1 does not fit a key of map `numbers`"),
        ("numbers", 0, 2**64, "from 0 to 18446744073709551615"),
        ("numbers", 0, 1.5, "takes an integer"),
        ("numbers", "1", 0, "takes an integer"),
        ("array", 0, 2**63, "from -9223372036854775808"),
        ("names", "x" * 17, 0, "at most 16 bytes"),
        ("structs", KEY, {"low": 8}, "`low` of a value.* 0 to 7"),
        ("structs", KEY, {"high": -257}, "-256 to 255"),
        ("structs", KEY, {"bytes": [1, 256]}, "item 1 of `bytes`"),
        ("structs", KEY, {"colour": "PINK"}, "BLUE, GREEN, RED"),
        ("structs", KEY, {"dleta": 1}, "Did you mean `delta`"),
        ("structs", (1, 2, "", 4), {}, "small, big, name"),
        ("structs", b"short", {}, "24 bytes"),
        ("structs", 5, {}, "dict or tuple"),
    ],
)
def test_what_does_not_fit_is_refused(bpf, name, key, value, message):
    before = list(bpf.maps[name].items())
    with pytest.raises((UsageError, UnknownName), match=message):
        bpf.maps[name][key] = value
    assert list(bpf.maps[name].items()) == before


def test_ctypes_values_check_assignments_too(bpf):
    structs = bpf.maps["structs"]
    value = structs.value_type(delta=3)
    for assign in (
        lambda: setattr(value, "delta", 40_000),
        lambda: value.bytes.__setitem__(0, 256),
        lambda: bpf.maps["numbers"].key_type(-1),
        lambda: structs.__setitem__(value, value),  # as long as a key, but of another type
    ):
        with pytest.raises(UsageError, match="does not fit"):
            assign()
    with pytest.raises(UnknownName):
        value.detla = 1
    assert bytes(value) == bytes(structs.value_type(3))


def test_objects_share_a_map(bpf):
    with BpfObject(
        image("kinds"), maps={"shared": bpf.maps["shared"], "events": bpf.maps["events"]}
    ) as other:
        run(other, 2)
        assert other.maps["shared"][0] == 2
    assert bpf.maps["shared"][0] == 2 and len(list(bpf.maps["events"])) == 2
    with pytest.raises(UsageError, match="array with 4-byte keys and 4-byte values, but map `numbers`"):
        BpfObject(image("kinds"), maps={"shared": bpf.maps["numbers"]})
    with pytest.raises(UsageError, match="another object's map"):
        BpfObject(image("kinds"), maps={"shared": {}})


def test_a_raw_map_brings_its_own_size():
    raw = RawMap(MapType.ARRAY, "larger", 4, 4, 100)
    with BpfObject(image("kinds"), maps={"shared": raw}) as bpf:
        run(bpf)
        assert len(bpf.maps["shared"]) == 100
    assert raw.lookup(bytes(4)) == (1).to_bytes(4, "little")
    with pytest.raises(UsageError, match="4 bytes"):
        raw.update(bytes(4), b"x")
    raw.close()


def test_ring_buffers_are_iterated(bpf):
    events, plain = bpf.maps["events"], bpf.maps["plain"]
    run(bpf, 4)
    assert next(iter(events)).number == 1
    assert [(event.number, event.square) for event in events] == [(2, 4), (3, 9), (4, 16)]
    assert list(events) == [] and events.read(timeout=0.01) == []

    plain.value_type = bpf.types["struct event"]
    with pytest.raises(UsageError, match="record of 3 bytes"):
        list(plain)
    plain.value_type = None
    assert plain.read() == [bytes([number, 0, 0]) for number in (1, 2, 3, 4)]


def test_a_ring_buffer_wraps_and_waits(bpf):
    events, numbers = bpf.maps["events"], []
    for _ in range(3):
        run(bpf, 2000)
        numbers += [event.number for event in events]
    assert numbers == list(range(1, 6001))
    later = threading.Timer(0.05, run, [bpf])
    later.start()
    assert [event.number for event in events.read(timeout=30)] == [6001]
    later.join()


def test_an_array_of_maps_with_empty_slots():
    text = """
    struct inner { __uint(type, BPF_MAP_TYPE_ARRAY); __uint(max_entries, 1); __type(key, int);
                   __type(value, int); } inner SEC(".maps");
    struct { __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS); __uint(max_entries, 8); __type(key, int);
             __array(values, struct inner); } outer SEC(".maps") = {.values = {[5] = &inner}};
    """
    with BpfObject(from_text(PREAMBLE + text)) as bpf:
        assert list(bpf.maps["outer"]) == [5]
