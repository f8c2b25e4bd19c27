"""pb.label by itself: what it leaves in memory, what it refuses, and what it costs a program that has it."""

import asyncio
import contextvars
import ctypes
import enum
import gc
import hashlib
import importlib.util
import itertools
import struct
import subprocess
import sys
import tracemalloc

import pytest

import pyperfbpf as pb
from pyperfbpf import labels
from tests.labels.scenes import lone_module


def in_force():
    """Reads the record as docs/labels.md describes it."""
    records = [value for key, value in contextvars.copy_context().items() if key.name == "pyperfbpf.labels"]
    if not records:
        return {}
    [record], found, at = records, {}, 24
    assert type(record) is bytes
    assert record[:16] == b"ppblabel\1\0\0\0\0\0\0\0"
    while at < len(record):
        size, value_size, name_size = struct.unpack_from("<IHH", record, at + 16)
        value, name = struct.unpack_from(f"{value_size}s{name_size}s", record, at + 24)
        ids = (hashlib.blake2b(text, digest_size=8).digest() for text in (name, value))
        assert record[at : at + 16] == b"".join(ids)
        assert size % 8 == 0
        found[name.decode()] = value.decode()
        at += size
    return found


def test_version_1_of_the_record_never_changes():
    with pb.label(route="/cart"):
        record = labels._variable.get()
        assert (record[:16] + record[24:]).hex(" ", 8) == (
            "7070626c6162656c 0100000000000000 dd12fca1a429c129 0bd08166bf51f6b0 "
            "2800000005000500 2f63617274726f75 7465000000000000"
        )


def test_the_stamp_that_the_record_points_at_never_has_a_value_twice():
    with pb.label(route="/cart"):
        stamp = ctypes.c_uint64.from_address(*struct.unpack_from("<Q", labels._variable.get(), 16))
        seen = [stamp.value]
        with pb.label(route="/cart"):
            seen.append(stamp.value)
        seen.append(stamp.value)
    assert len({0, *seen, stamp.value}) == 5


def test_an_inner_block_overrides_and_restores():
    for _ in range(2):  # The second time, each record has been seen before.
        with pb.label(route="/a", tenant="t"):
            with pytest.raises(KeyError), pb.label(ROUTE="/b", **{"self": "é", "http.verb": ""}):
                assert in_force() == {"route": "/b", "tenant": "t", "self": "é", "http.verb": ""}
                raise KeyError
            with pb.label():
                assert in_force() == {"route": "/a", "tenant": "t"}
        assert in_force() == {}


def test_a_string_enum_is_its_value():
    class Phase(str, enum.Enum):
        PARSE = "parse"

    with pb.label(phase=Phase.PARSE):
        assert in_force() == {"phase": "parse"}


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"user": 7}, TypeError, "`user` is a string, not int"),
        ({"user": None}, TypeError, "not NoneType"),
        ({"user": ["a"]}, TypeError, "not list"),
        ({"user": "x" * 257}, ValueError, "can have 256 bytes"),
        ({"user": "é" * 129}, ValueError, "can have 256 bytes"),
        ({"user": "\ud800"}, ValueError, "surrogate"),
        ({"n" * 65: "a"}, ValueError, "can have 64 bytes"),
        ({"user": "a", "User": "b"}, ValueError, "given twice"),
        *(
            ({name: "a"}, ValueError, "cannot name a label")
            for name in ("", "a b", "a-b", "1a", "a.", "a..b")
        ),
        ({f"n{number}": "a" for number in range(32)}, ValueError, "32 labels .* would make 33"),
    ],
)
def test_what_is_refused_changes_nothing(given, error, message):
    with pb.label(outer="kept"):
        with pytest.raises(error, match=message), pb.label(**given):
            pass
        assert in_force() == {"outer": "kept"}


def test_one_call_serves_one_block():
    """Tasks that shared it would undo each other's labels."""
    block = pb.label(route="/a")
    with block:
        pass
    with pytest.raises(RuntimeError, match="serves one block"), block:
        pass


def suspended():
    with pb.label(phase="generator"):
        yield


def test_blocks_that_end_out_of_order_leave_nothing_behind():
    next(generator := suspended())
    with pb.label(route="/a"):
        generator.close()
        assert in_force() == {"route": "/a"}
    assert in_force() == {}


@pytest.mark.parametrize("order", [*itertools.permutations(range(3))])
def test_a_label_never_comes_back_after_its_block_has_ended(order):
    blocks, still_open = [pb.label(row=str(number)) for number in range(3)], {0, 1, 2}
    for block in blocks:
        block.__enter__()
    for number in order:
        blocks[number].__exit__(None, None, None)
        still_open.remove(number)
        assert in_force() == ({"row": str(max(still_open))} if still_open else {})


def test_a_generator_that_another_task_closes_leaves_that_task_alone():
    async def begin(generator):
        next(generator)

    async def main():
        await asyncio.create_task(begin(generator := suspended()))
        with pb.label(phase="closer"):
            generator.close()
            assert in_force() == {"phase": "closer"}

    asyncio.run(main())


def test_a_second_copy_of_the_module_shares_the_labels():
    spec = importlib.util.spec_from_file_location("vendored", labels.__file__)
    spec.loader.exec_module(vendored := importlib.util.module_from_spec(spec))
    with pb.label(route="/a"), vendored.label(tenant="t"):
        assert in_force() == {"route": "/a", "tenant": "t"}


def test_memory_does_not_grow_with_values_that_are_gone():
    tracemalloc.start()
    try:
        for number in range(20_000):
            with pb.label(request=f"{number:036}"), pb.label(phase="query"):
                pass
        gc.collect()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1 << 20  # The records alone would take 5 MB.


@pytest.mark.needs("host")
def test_it_stands_alone_and_makes_no_system_call(tmp_path):
    """In seccomp's strict mode, any call but read, write and exit kills the process."""
    program = """if True:
        import ctypes, labels, os
        room = [bytes(100) for _ in range(100_000)]  # so that the allocator has no need of the kernel
        del room[::2]
        libc = ctypes.CDLL(None)
        assert libc.prctl(22, 1, 0, 0, 0) == 0
        for number in range(100):
            with labels.label(route=str(number % 10)), labels.label(tenant="t"):
                pass
        os.write(1, b"survived")
    """
    done = subprocess.run(
        [sys.executable, "-S", "-c", program], env=lone_module(tmp_path), capture_output=True
    )
    assert done.stdout == b"survived", done.stderr
