"""Seeded random C types: ctypes and numpy must see every member where clang put it."""

import ctypes
import functools
import itertools
import random

import numpy as np
import pytest

from pyperfbpf.bpf.object import BpfObject
from tests.bpf.objects import PREAMBLE, from_text

INTEGERS = {f"__{sign}{bits}": (bits, sign == "s") for sign in "us" for bits in (8, 16, 32, 64)}
SCALARS = {**INTEGERS, "bool": (1, False), "__int128": (128, True), "enum tiny": (7, False)}
DECLARATIONS = """
enum __attribute__((packed)) tiny { TINY = 127 };
#define OFFSET(type, member) __builtin_offsetof(type, member)
"""


class Generator:
    """A leaf is (its path from the outermost type, a value for it, whether it is a bit field)."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = (f"m{number}" for number in itertools.count())

    def record(self, depth, tag=""):
        kind = self.random.choice(["struct", "struct", "union"])
        attribute = self.random.choice(["", "", "__attribute__((packed))", "__attribute__((aligned(16)))"])
        members = [self.member(depth) for _ in range(self.random.randint(1, 6))]
        body = " ".join(text for text, _ in members)
        return f"{kind} {attribute} {tag} {{ {body} }}", [leaf for _, leaves in members for leaf in leaves]

    def member(self, depth):
        name, choice = next(self.names), self.random.random()
        if choice < 0.3:
            base = self.random.choice(list(INTEGERS))
            bits, signed = INTEGERS[base]
            width = self.random.randint(1, bits - 1)
            gap = self.random.choice(["", "", "", f"{base} : 0;", f"{base} : 3;"])
            return f"{gap} {base} {name} : {width};", [((name,), self.number(width, signed), True)]
        if choice < 0.5 and depth:
            base, leaves = self.record(depth - 1)
            if choice < 0.4:
                return f"{base};", leaves
        elif choice < 0.6:
            base, value = self.random.choice([("float", 1.5), ("double", -2.25), ("void *", 0x1234)])
            leaves = [((), value, False)]
        else:
            base = self.random.choice(list(SCALARS))
            leaves = [((), self.number(*SCALARS[base]), False)]
        lengths = [self.random.randint(1, 3) for _ in range(self.random.choice([0, 0, 1, 2]))]
        path = (name, *(self.random.randrange(length) for length in lengths))
        declarator = name + "".join(f"[{length}]" for length in lengths)
        return f"{base} {declarator};", [((*path, *rest), *details) for rest, *details in leaves]

    def number(self, bits, signed):
        return (
            -self.random.randint(1, 1 << min(bits, 63) - 1)
            if signed
            else self.random.randint(1, (1 << bits) - 1)
        )


def designator(path):
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)


def literal(value):
    if value == 0x1234:
        return "(void *)0x1234"
    return f"{value}{'' if isinstance(value, float) else 'LL' if value < 0 else 'ULL'}"


def follow(value, path):
    return functools.reduce(
        lambda at, step: at[step] if isinstance(step, int) else getattr(at, step), path, value
    )


def offset(ctype, path):
    """By ctypes' own account of the type."""
    if not path:
        return 0
    if isinstance(path[0], int):
        return path[0] * ctypes.sizeof(ctype._type_) + offset(ctype._type_, path[1:])
    return getattr(ctype, path[0]).offset + offset(member_type(ctype, path[0]), path[1:])


def member_type(ctype, name):
    fields = dict(ctype._fields_)
    inner = (member_type(fields[anonymous], name) for anonymous in ctype._anonymous_)
    return fields.get(name) or next(filter(None, inner), None)


@pytest.mark.parametrize("seed", range(4))
def test_layout_equals_clangs(seed):
    generator, source, types = Generator(seed), [PREAMBLE, DECLARATIONS], []
    for number in range(50):
        text, leaves = generator.record(depth=2)
        types.append(leaves)
        offsets = (
            "0" if is_bits else f"OFFSET(t{number}, {designator(path)[1:]})" for path, _, is_bits in leaves
        )
        values = ", ".join(f"{{{designator(path)} = {literal(value)}}}" for path, value, _ in leaves)
        source += [
            f"typedef {text} t{number};",
            f"__u32 size{number} = sizeof(t{number}), offsets{number}[] = {{{', '.join(offsets)}}};",
            f"t{number} values{number}[] = {{{values}}};",
            f"struct {{ __uint(type, BPF_MAP_TYPE_ARRAY); __uint(max_entries, 1); __type(key, __u32);"
            f' __type(value, t{number}); }} map{number} SEC(".maps");',
        ]
    with BpfObject(from_text("\n".join(source))) as bpf:
        for number, leaves in enumerate(types):
            ctype, table = bpf.types[f"t{number}"], bpf.maps[f"map{number}"]
            assert ctypes.sizeof(ctype) == bpf.globals[f"size{number}"]
            by_clang = zip(bpf.globals[f"offsets{number}"], bpf.globals[f"values{number}"], strict=True)
            for (path, value, is_bits), (place, initialised) in zip(leaves, by_clang, strict=True):
                assert follow(initialised, path) == value

                ours = ctype()
                assign = ctypes_assignment(follow(ours, path[:-1]), path[-1])
                assign(value)
                assert bytes(ours) == bytes(initialised)

                if not is_bits:
                    assert offset(ctype, path) == place
                    table[0] = initialised
                    found = functools.reduce(lambda at, step: at[step], path, table.to_numpy()[1][0])
                    is_wide = isinstance(found, np.ndarray)
                    assert value == (int.from_bytes(found, "little", signed=True) if is_wide else found)


def ctypes_assignment(parent, step):
    return functools.partial(parent.__setitem__ if isinstance(step, int) else parent.__setattr__, step)
