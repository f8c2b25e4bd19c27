"""Compact unwinding rules, against what readelf makes of the same .eh_frame."""

import os
import random
import re
import sys

import numpy as np
import pytest

from pyperfbpf._native import ffi, lib
from pyperfbpf.symbols.binaries import rules
from pyperfbpf.symbols.binaries.elf import Elf
from pyperfbpf.symbols.binaries.files import memory_file, open_file
from pyperfbpf.symbols.search.linking import program_files
from tests.symbols.places import NO_FRAME_POINTERS, places, run

pytestmark = pytest.mark.needs("host", "x86_64")

REGISTERS = ["rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", *(f"r{n}" for n in range(8, 16))]


def readelfs_rows(path):
    """Yields each address, with the CFA and the registers there by name."""
    for entry in run("readelf", "--debug-dump=frames-interp,no-follow-links", path).split("\n\n"):
        lines = re.sub(r" \(\w+\)", "", entry).strip().splitlines()
        if len(lines) > 2 and (span := re.search(r" FDE .*\.\.(\w+)", lines[0])):
            rows = {int(line.split()[0], 16): line.split() for line in lines[2:]}
            for address, row in rows.items():
                if address < int(span[1], 16):
                    yield address, dict(zip(lines[1].split(), row, strict=True))


def test_rules_agree_with_readelf():
    (libc,) = (path for path in program_files(sys.executable) if os.path.basename(path).startswith("libc.so"))
    file = open_file(libc)
    ours, compared = rules.for_c(rules.compact_rules(Elf(file.fd))), 0
    for address, row in readelfs_rows(libc):
        rule = lib.ppb_rules_find(*ours, address)
        if row["ra"] == "u":
            assert rule.kind == lib.PPB_RULE_OUTERMOST
        elif row["ra"] == "c-8" and row["CFA"] != "exp" and "rsp" not in row:
            assert (rule.kind, f"{REGISTERS[rule.base]}{rule.offset:+}") == (lib.PPB_RULE_PLAIN, row["CFA"])
            for slot, name in ((rule.fp_slot, "rbp"), (rule.other_slot, "rbx")):
                assert (f"c-{8 * slot}" if slot else "u") == row.get(name, "u") or slot == lib.PPB_SLOT_LOST
                assert slot != lib.PPB_SLOT_LOST or not row[name].startswith("c-")
            compared += 1
    assert compared > 10_000


def table_of(contents):
    file = memory_file(bytes(contents))
    return rules.by_file_offset(Elf(file.fd), rules.compact_rules(Elf(file.fd)))


def test_a_file_without_section_headers_has_its_rules():
    with open(places(*NO_FRAME_POINTERS), "rb") as file:
        contents = bytearray(file.read())
    whole = set(zip(*table_of(contents), strict=True))
    contents[40:48], contents[60:64] = bytes(8), bytes(4)
    assert len(whole & set(zip(*table_of(contents), strict=True))) > 0.9 * len(whole) > 100


def test_damaged_files_give_ordered_rules_or_an_error():
    file, chance = open_file(places(*NO_FRAME_POINTERS)), random.Random(1)
    original, frames = os.pread(file.fd, 1 << 24, 0), Elf(file.fd).named[b".eh_frame"]
    parts = [
        range(frames.offset, frames.offset + frames.size),
        range(16, 800),
        range(len(original) - 2500, len(original)),
    ]
    built = 0
    for _ in range(600):
        contents, part = bytearray(original), chance.choice(parts)
        for _ in range(chance.randint(1, 20)):
            contents[chance.choice(part)] = chance.choice([0, 0xFF, chance.randrange(256)])
        try:
            offsets = table_of(contents)[0]
        except OSError:
            continue
        assert offsets[0] == 0 and (offsets[1:] >= offsets[:-1]).all()
        built += 1
    assert built > 200


def test_a_damaged_go_table_gives_ordered_rules():
    chance = np.random.default_rng(1)
    for _ in range(300):
        words = chance.integers(0, 600, 300, np.uint32)
        words[1:18:2], words[0] = 0, 0xFFFFFFF1
        out = ffi.new("struct ppb_rule_rows *")
        lib.ppb_rules_of_go(out, words.tobytes(), words.nbytes, 0x1000, False)
        addresses = [out.rows[i].address for i in range(out.count)]
        lib.free(out.rows)
        assert addresses == sorted(set(addresses))
