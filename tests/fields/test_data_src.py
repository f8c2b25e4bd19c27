"""The mem_* fields against real words, and what perf printed for them."""

import json

import pytest

from tests.fields.stores import samples_of
from tests.support import data

#: Each phrase that perf prints, as a filter.
PHRASES = {
    "OP LOAD": "mem_op == load",
    "LVL L0 hit": "mem_lvl == l0",
    "LVL L1 hit": "mem_lvl == l1",
    "LVL L1 or L1 hit": "mem_lvl == l1",
    "LVL L2 hit": "mem_lvl == l2",
    "LVL L2 or L2 hit": "mem_lvl == l2",
    "LVL L3 hit": "mem_lvl == l3",
    "LVL L3 or L3 hit": "mem_lvl == l3",
    "LVL LFB/MAB hit": "mem_lvl == lfb",
    "LVL LFB/MAB or LFB/MAB hit": "mem_lvl == lfb",
    "LVL L3 or Remote Cache (1 hop) hit": "mem_lvl == any_cache and not mem_remote",
    "SNP None": "mem_snoop == none",
    "SNP HitM": "mem_snoop == hitm",
    "SNP N/A": "mem_snoop in {na, peer}",
    "TLB L1 or L2 hit": "mem_dtlb == l1_hit | l2_hit",
    "TLB L2 hit": "mem_dtlb == l2_hit",
    "TLB L2 miss": "mem_dtlb == l2_miss",
    "TLB Walker hit": "mem_dtlb == walk | any_hit",
    "LCK Yes": "mem_lock == locked",
    "LCK No": "mem_lock == 0",
    "LCK N/A": "mem_lock == na",
    "BLK  N/A": "mem_blk in {0, na}",
    "Region N/A": "data_src >> 46 == 0",
    "Region Local-shared-cache": "data_src >> 46 == 2",
    "Region Other-non-shared-cache": "data_src >> 46 == 6",
}
NOT_AVAILABLE = 0x1E05080021


def holds(expression, word):
    return len(samples_of({"data_src": [word]}).where(expression)) == 1


def test_every_printed_field_of_real_words():
    vectors = json.loads(data("data_src_vectors.json").read_text())
    assert vectors
    for vector in vectors:
        for phrase in vector["printed"].split("|"):
            assert holds(PHRASES[phrase], int(vector["value"], 0)), (vector["value"], phrase)


@pytest.mark.parametrize("field", ["op", "lvl", "snoop", "remote", "lock", "dtlb", "hops"])
def test_na_means_not_available_for_every_field(field):
    assert holds(f"mem_{field} == na and na == mem_{field} and mem_{field} in {{na}}", NOT_AVAILABLE)


def test_not_available_is_no_level():
    assert not holds("mem_lvl == na", 1 << 33)
    assert not holds("mem_lvl > l1", NOT_AVAILABLE)
    assert not holds("not mem_lvl > l1", NOT_AVAILABLE)
    assert holds("mem_lvl != l1", NOT_AVAILABLE)


def test_extended_snoop_bits_have_values_of_their_own():
    assert holds("mem_snoop == fwd and mem_snoop != na", 1 << 38)
    assert holds("mem_snoop == peer and mem_snoop != none", 2 << 38)


@pytest.mark.parametrize(
    ("older_bits", "expression"),
    [
        (0x82, "mem_lvl == ram and not mem_remote"),
        (0x102, "mem_lvl == ram and mem_remote"),
        (0x802, "mem_lvl == any_cache and mem_remote"),
        (0x1002, "mem_lvl == io"),
        (0x2002, "mem_lvl == uncached"),
        (0xC, "mem_lvl == na"),  # only that L1 was missed
    ],
)
def test_older_level_bits(older_bits, expression):
    assert holds(expression, older_bits << 5)
    assert holds(expression, older_bits << 5 | 15 << 33)


@pytest.mark.parametrize(
    ("word", "expression"),
    [
        (0x600080082, "mem_lvl == na and not mem_remote"),
        (2 | 0x102 << 5 | 3 << 33 | 1 << 37, "mem_lvl == ram and mem_remote"),
        (2 | 0x402 << 5 | 3 << 33 | 1 << 37, "mem_lvl == l3 and mem_remote"),
    ],
)
def test_the_number_of_l3_is_not_always_a_hit_there(word, expression):
    """These are the sources 0x00, 0x0b and 0x08 of pebs_data_source in Linux's arch/x86/events/intel/ds.c."""
    assert holds(expression, word)
