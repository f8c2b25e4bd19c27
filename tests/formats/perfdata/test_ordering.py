import numpy as np
import pytest

from pyperfbpf.fields.store import Ragged
from pyperfbpf.formats.perfdata.ordering import sort_by_time, tangles
from pyperfbpf.perf.decode import Decoded


@pytest.mark.parametrize("seed", range(60))
def test_it_equals_a_stable_sort(seed):
    chance = np.random.default_rng(seed)
    size, spread = chance.choice([10, 9000]), chance.choice([1, 30, 300])
    starts = np.arange(8) * 20 + chance.integers(0, spread, 8)
    runs = [np.sort(chance.integers(start, start + 25, chance.integers(1, size))) for start in starts]
    time = np.concatenate(runs).astype(np.uint64)
    expected = sorted(range(len(time)), key=time.tolist().__getitem__)
    rows = np.arange(len(time))
    arrays = {"time": time, "row": rows.copy(), "raw": Ragged(rows, rows.copy(), rows * 0 + 1)}
    samples = Decoded(len(time), arrays, {"row": rows % 3 == 0})
    sort_by_time(samples)
    assert arrays["row"].tolist() == arrays["raw"].starts.tolist() == expected
    assert (samples.absent["row"] == (arrays["row"] % 3 == 0)).all()


def test_a_large_file_from_two_cpus_is_sorted():
    chance = np.random.default_rng(0)
    rounds = np.cumsum(chance.integers(0, 3, (2, 40, 8000)).reshape(2, -1), axis=1).reshape(2, 40, -1)
    time = rounds.transpose(1, 0, 2).ravel().astype(np.uint64)
    expected = np.lexsort((np.arange(len(time)), time))
    arrays = {"time": time, "row": np.arange(len(time), dtype=np.uint32)}
    sort_by_time(Decoded(len(time), arrays, {}))
    assert (arrays["row"] == expected).all()


@pytest.mark.parametrize("place", [0, 2**18, 2**19 - 2])
def test_one_swap_is_found_anywhere(place):
    time = np.arange(2**19)
    time[place : place + 2] = place + 1, place
    assert list(tangles(time)) == [slice(place, place + 2)]


def test_only_what_is_out_of_place_is_touched():
    time = np.arange(100_000)
    time[500:520] = np.roll(time[500:520], 7)
    assert list(tangles(time)) == [slice(500, 520)]
