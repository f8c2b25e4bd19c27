"""Filters as people type them: what they mean, or what is wrong and where."""

import ctypes
import gc
import mmap
import random
import weakref
from dataclasses import replace

import numpy as np
import pytest

from pyperfbpf.errors import FilterError, TargetError, UsageError
from pyperfbpf.filters import tree
from pyperfbpf.filters.check import Scope, check_filter

CGROUPS = {"/": 1, "/a/b": 2, "user.slice": 3, "/x\\x2dy@1.service": 4, "3f9a": 5}


def cgroup_id(path):
    if path not in CGROUPS:
        raise TargetError("there is no such cgroup. Look in /sys/fs/cgroup.")
    return CGROUPS[path]


def refusal(name):
    return "`txn` is not measured by page-faults. Intel's TSX events measure it." if name == "txn" else None


SCOPE = Scope("x86_64", refusal, cgroup_id, own_memory=True)


def check(text, scope=SCOPE, **params):
    return check_filter(text, params, scope).tree


def error_of(text, **params):
    with pytest.raises(FilterError) as caught:
        check(text, **params)
    return caught.value


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("\ufeff# mine\r\n\r\nADDR>4KIB  # big\r\n\tAND User\r\n", "addr > 4096 and user"),
        ("addr\u00a0>\u00a04 KiB", "addr > 4096"),
        ("ip == 010, ip != 0XfF || ip < 0b1_0", "ip == 10 and (ip != 255 or ip < 2)"),
        ("ip > 2MiB + 1GiB", f"ip > {2**21 + 2**30}"),
        ("!user && !!kernel", "(not user) and kernel"),
        ("not ip == 1", "not (ip == 1)"),
        ("addr & 0xfff == 0", "(addr & 4095) == 0"),
        ("ip | 1 ^ pid & 2 << tid + 3 * cpu", "ip | (1 ^ (pid & (2 << (tid + (3 * cpu)))))"),
        ("1 < ip <= 5", "1 < ip and ip <= 5"),
        ("ip == 1 << 64", "ip == 0"),
        ("ip == -1", "ip == 0xffffffffffffffff"),
        ("ip in {3, 1, 2..3, 9..9,}", "ip in (1..4)"),
        ("weight1 > ins_lat + p_stage_cyc", "weight > weight2 + retire_lat"),
        ("mem_lvlnum == RAM", "mem_lvl == 13"),
        ("reg.RAX == reg.rip", "reg.ax == reg.ip"),
        ("cgroup == /a/b, user", "cgroup in {2} and user"),
        ("(CGROUP!=/)||cgroup == user.slice", "cgroup not in {'/'} or cgroup in {3}"),
        ("cgroup == /x\\x2dy@1.service # mine", "cgroup in {4}"),
        ("cgroup == 3f9a", "'3f9a' == cgroup"),
        ("cgroup == 7 + 1", "cgroup == (8)"),
        ('"a#\\x62" == comm', "comm in {'a#b'}"),
    ],
)
def test_spellings(written, plain):
    assert check(written) == check(plain)


@pytest.mark.parametrize(
    ("text", "place", "message"),
    [
        ("user and adr > 1", "adr", "Did you mean `addr`"),
        ("dc_miss", "dc_miss", "Did you mean `ibs.dc_miss`"),
        ("user and l2_miss", "l2_miss", "always true"),
        ("ip in symbols('a')", "symbols", "Did you mean `symbol`"),
        ("ip == ffff8000", "ffff", "0xffff8000"),
        ("reg.x0", "reg", "a register of aarch64"),
        ("pid = 1", "=", "Write `==`"),
        ("pid => 1", "=>", "Write `>=`"),
        ("comm == \u2018a\u2019", "\u2018", "curly quote"),
        ("cgroup == \u201c/a\u201d", "\u201c", "curly quote"),
        ("comm == 'a", "'", "never closed"),
        ("comm == worker", "worker", "Write `'worker'`"),
        ("comm == 'a-very-long-thread-name'", "'", "Write 'a-very-long-thr'"),
        ("comm < 'a'", "<", "== or !="),
        ("comm", "comm", "comm == 'worker'"),
        ("pid == 'a'", "'", "not a string"),
        ("u\0s\0e\0r\0", "\0", "UTF-16"),
        ("ip > 4KB", "4", "4KiB"),
        ("ip > 1.5", "1", "whole"),
        ("ip > 0x10000000000000000", "0x", "64 bits"),
        ("ip > " + "9" * 5000, "9", "64 bits"),
        ("ip < -1", "-", "signed(ip)"),
        ("pid == -1", "-", "signed(pid)"),
        ("ip in -5..5", "-", "signed(ip)"),
        ("signed(ip) / 2 < 0", "/", "unsigned"),
        ("ip in 9..1", "9", "ends before it starts"),
        ("ip in [1, 2]", "[", "{1, 2, 8..16}"),
        ("ip in (1, 2)", "2", "{1, 2, 8..16}"),
        ("ip == {1}", "{", "follow `in`"),
        ("(user or (kernel)", "(", "never closed"),
        ("user)", ")", "closes nothing"),
        ("user\nkernel", "kernel", "line 2: expected an operator"),
        ("user adn kernel", "adn", "Did you mean `and`"),
        ("user or or kernel", "or kernel", "expected a value"),
        (" # nothing", " ", "empty"),
        ("ip has 1..2", "ip", "write `in`"),
        ("stack in 1..2", "stack", "stack has"),
        ("stack has {ip}", "ip", "same for every sample"),
        ("raw.u8(1, 2)", "raw", "raw.u8(0)"),
        ("ip in symbol(main)", "main", "Write `'main'`"),
        ("cgroup == /gone", "/gone", "no such cgroup"),
        ("cgroup > '/'", ">", "== or !="),
        ("ip in $spam", "$", "Did you mean `$span`"),
        ("ip == $span", "$", "right of `in`"),
        ("ip in $fraction", "$", "float"),
        ("ip in $huge", "$", "64 bits"),
    ],
)
def test_errors_point_at_their_place(text, place, message):
    error = error_of(text, span=range(9), fraction=0.5, huge={2**64})
    assert message in str(error)
    assert error.position == text.index(place)
    assert all(line.isprintable() and len(line) < 200 for line in str(error).split("\n"))


def test_the_whole_message():
    assert str(error_of("user and\ttxn > 100")).split("\n") == [
        "`txn` is not measured by page-faults",
        "  user and txn > 100",
        "           ^^^",
        "Intel's TSX events measure it.",
    ]
    assert error_of("ip >  ").position == 4


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("ip == 1 or " * 100_000 + "user", "512 KiB"),
        ("(" * 10_000 + "user" + ")" * 10_000, "32 levels"),
        ("not " * 10_000 + "user", "32 levels"),
        ("ip == " + "-" * 10_000 + "1", "32 levels"),
        ("ip in " + "{" * 10_000, "32 levels"),
        ("log2(" * 10_000, "32 levels"),
        ("ip == 1 or " * 2000 + "user", "2,000"),
        ("ip in {" + "pid, " * 3000 + "}", "2,000"),
        ("0 < (" * 30 + "ip" + ") < 9" * 30, "2,000|100"),
        ("ip" + " + ip" * 5000, "100"),
        ("ip in $evens", "1,000,000"),
    ],
    ids=lambda text: text[:16],
)
def test_limits_are_stated(text, limit):
    with pytest.raises(FilterError, match=f"limit is .*({limit})"):
        check(text, evens=range(0, 2**64, 2))


def test_what_is_just_within_the_limits():
    assert check("(" * 32 + "user" + ")" * 32) == check("user")
    assert len(check(" or ".join(f"ip == {n}" for n in range(2000))).terms) == 2000
    spans = ", ".join(f"{n << 13 | 0x7F << 40:#x}..{n << 13 | 0x7F << 40 | 9:#x}" for n in range(10_000))
    assert len(check(f"addr in {{{spans}}}").region.bounds) == 20_000


def test_any_text_is_a_tree_or_a_filter_error():
    pieces = (
        "ip comm cgroup stack mem_lvl na event signed log2 symbol raw.u8 raw ( ) ( ) { } , .. in not has and"
    )
    pieces = [
        *pieces.split(),
        *[
            "==",
            "<",
            "-",
            "+",
            "/",
            "0",
            "1",
            "'a'",
            "''",
            "/",
            "$n",
            "$s",
            "$r",
            "$b",
            "$none",
            "#",
            ".",
            "\\",
            "�",
            "\n",
        ],
    ]
    params = {"n": -1, "s": "a", "r": {range(-1, 3), "a"}, "b": bytearray(1), "none": None}
    rng, valid = random.Random(0), 0
    for _ in range(20_000):
        text = rng.choice(["", " ", " "]).join(rng.choices(pieces, k=rng.randrange(1, 7)))
        try:
            valid += isinstance(check(text, **params), tree.Condition)
        except FilterError as error:
            assert 0 <= error.position <= len(text)
    assert valid > 100


@pytest.mark.parametrize(
    ("value", "bounds"),
    [
        (np.uint8(5), (5, 6)),
        (range(2, 9), (2, 9)),
        (range(9, 2), ()),
        (range(6, 0, -3), (3, 4, 6, 7)),
        (range(5, 2**64), (5,)),
        ({1, 2, range(8, 16)}, (1, 3, 8, 16)),
        ([4, 4, range(1, 5)], (1, 5)),
        ({7: "keys"}.keys(), (7, 8)),
        (np.zeros(0), ()),
    ],
)
def test_parameters(value, bounds):
    assert check("addr in $x", x=value).region.bounds == bounds


def test_strings_as_parameters():
    assert check("comm in $x", x={"\u00e9", b"\xff"}) == tree.CommIn(frozenset({b"\xc3\xa9", b"\xff"}))
    assert check("ip in symbol($x, $y)", x="a*", y=b"lib.so").region == tree.Symbols("a*", "lib.so")


@pytest.mark.parametrize(
    "buffer", [bytearray(64), mmap.mmap(-1, 64), (ctypes.c_int * 16)(), np.zeros((2, 4)).T]
)
def test_a_buffer_is_its_memory(buffer):
    start = ctypes.addressof(ctypes.c_char.from_buffer(getattr(buffer, "T", buffer)))
    assert check("addr in $x", x=buffer).region.bounds == (start, start + 64)


def test_a_strided_view_leaves_out_its_gaps():
    whole = np.zeros((3, 4))
    bounds = check("addr in $x", x=whole[::-2, 1:3]).region.bounds
    assert [bound - whole.ctypes.data for bound in bounds] == [8, 24, 72, 88]


def test_a_buffer_stays_alive_and_in_place():
    array, growing = np.zeros(8), bytearray(8)
    alive, checked = weakref.ref(array), check_filter("addr in {$a, $b}", {"a": array, "b": growing}, SCOPE)
    del array
    gc.collect()
    assert alive() is not None
    with pytest.raises(BufferError):
        growing.extend(bytes(4096))
    del checked
    growing.extend(bytes(4096))


def test_a_buffer_is_refused_for_another_process():
    with pytest.raises(FilterError, match="of another"):
        check("addr in $x", replace(SCOPE, own_memory=False), x=np.zeros(8))


@pytest.mark.parametrize(
    ("operand", "bits"), [("pid", 32), ("raw.u8(0)", 8), ("mem.u16(ip)", 16), ("value", 32)]
)
def test_signed_extends_from_the_operands_own_width(operand, bits):
    compare = check(f"signed({operand}) < -1", replace(SCOPE, value_bits=32))
    assert (compare.left.bits, compare.right, compare.signed) == (bits, tree.Const(2**64 - 1), True)


def test_arguments_of_the_wrong_type():
    with pytest.raises(UsageError, match="a filter is a string"):
        check_filter(b"user", None, SCOPE)
    with pytest.raises(UsageError, match="params is a dict"):
        check_filter("user", [1], SCOPE)
