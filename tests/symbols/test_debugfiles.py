"""Stripped binaries get their names from separate files, and only from their own."""

import lzma
import random
import re
import shutil
import threading
from contextlib import suppress
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from pyperfbpf.errors import Notice
from pyperfbpf.symbols.binaries.binary import Binary
from pyperfbpf.symbols.binaries.files import open_file
from tests.symbols.places import places, run

INLINED = ["innermost", "middle", "outer"]


def split(program, folder):
    run("objcopy", "--only-keep-debug", "--compress-debug-sections", program, folder / "app.debug")
    run("strip", program, "-o", folder / "app")
    return folder / "app", folder / "app.debug"


def build_id(program):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", program))[1]


def deepest(path, original=None):
    """The longest list of functions at any address of `outer`."""
    start, size = re.search(r"(\w+) (\w+) T outer", run("nm", "-S", original or places())).groups()
    addresses = np.arange(int(size, 16), dtype=np.uint64) + np.uint64(int(start, 16))
    found = Binary(partial(open_file, str(path)), str(path)).source_lines(addresses, lines=True)
    return [name for name, _, _ in max(found, key=len)]


def install(file, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(file, path)


def test_by_build_id(tmp_path, monkeypatch):
    stripped, debug = split(places(), tmp_path)
    assert deepest(stripped) == [None]
    monkeypatch.setenv("PYPERFBPF_DEBUG_PATH", f"/nonexistent:{tmp_path}")
    entry = tmp_path / ".build-id" / build_id(stripped)[:2] / f"{build_id(stripped)[2:]}.debug"
    install(debug, entry)
    assert deepest(stripped) == INLINED
    shutil.copy(places("-DPARSE=impostor"), entry)
    assert deepest(stripped) == [None]


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)])
def test_by_debug_link(tmp_path, flags):
    stripped, debug = split(places(*flags), tmp_path)
    run("objcopy", f"--add-gnu-debuglink={debug}", stripped)
    install(debug, tmp_path / ".debug/app.debug")
    assert deepest(stripped, places(*flags)) == INLINED
    shutil.copy(places(*flags, "-DPARSE=impostor"), tmp_path / ".debug/app.debug")
    assert deepest(stripped, places(*flags)) == [None]


def test_dwarf_that_dwz_has_shared(tmp_path):
    one, other = (
        shutil.copy(places(), tmp_path / "a"),
        shutil.copy(places("-DPARSE=impostor"), tmp_path / "b"),
    )
    run("dwz", "-m", "shared", "a", "b", cwd=tmp_path)
    assert ".gnu_debugaltlink" in run("readelf", "-SW", other)
    assert deepest(one) == INLINED
    shared = tmp_path / "shared"
    another_build = shared.read_bytes().replace(bytes.fromhex(build_id(shared)), b"x" * 20)
    shared.write_bytes(another_build.replace(b"innermost", b"a_mistake"))
    with pytest.warns(Notice, match="dwz"):
        assert deepest(one) == ["outer"]


def test_compressed_symbols_inside_the_binary(tmp_path):
    stripped, debug = split(places(), tmp_path)
    (tmp_path / "mini.xz").write_bytes(lzma.compress(debug.read_bytes()))
    run("objcopy", f"--add-section=.gnu_debugdata={tmp_path}/mini.xz", stripped)
    assert deepest(stripped) == ["outer"]


@pytest.mark.parametrize("flags", [["-gdwarf-4"], ["-gdwarf-5"], ["-g", "-gsplit-dwarf"]])
def test_clang(tmp_path, flags):
    source = Path(__file__).parent.parent / "workloads/places.c"
    run("clang", "-O1", "-w", *flags, "-c", source, "-o", tmp_path / "app.o")
    run("clang", tmp_path / "app.o", "-o", tmp_path / "app")
    assert deepest(tmp_path / "app", tmp_path / "app") == INLINED


def test_debuginfod_is_asked_only_with_consent(tmp_path, monkeypatch):
    stripped, debug = split(places(), tmp_path)
    install(debug, tmp_path / "buildid" / build_id(stripped) / "debuginfo")
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            monkeypatch.setenv("no_proxy", "*")
            monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{server.server_port}/")
            monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "cache"))
            assert (deepest(stripped), asked) == ([None], [])
            monkeypatch.setenv("PYPERFBPF_DEBUGINFOD", "1")
            assert deepest(stripped) == deepest(stripped) == INLINED
            assert len(asked) == 1
        finally:
            server.shutdown()


@pytest.mark.filterwarnings("ignore:cannot read the debug data")
def test_damaged_files_raise_nothing_but_oserror(tmp_path):
    rng, whole = random.Random(0), Path(places()).read_bytes()
    addresses, readable = np.arange(0x1000, 0x2400, 64, dtype=np.uint64), 0
    for _ in range(150):
        damaged = bytearray(whole[: rng.choice([len(whole)] * 9 + [rng.randrange(len(whole))])])
        for _ in range(rng.randrange(1, 30)):
            at = rng.choice([rng.randrange(1000), -rng.randrange(5000), rng.randrange(len(whole))])
            damaged[at % len(damaged)] = rng.choice([0, 255, rng.randrange(256)])
        (tmp_path / "app").write_bytes(damaged)
        binary = None
        with suppress(OSError):
            binary = Binary(partial(open_file, str(tmp_path / "app")), "app")
        if binary:
            readable += 1
            assert len(binary.source_lines(addresses, lines=True)) == len(addresses)
    assert readable > 50
