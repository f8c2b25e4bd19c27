"""The files that running a program would load, found as the dynamic loader would, without running it."""

import glob
import os
import re
import shutil
import struct
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pyperfbpf.symbols.binaries import elf
from pyperfbpf.symbols.binaries.elf import Elf, string_at
from pyperfbpf.symbols.binaries.files import open_file

_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_MOST_INTERPRETERS = 5  # as in the kernel
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"


class _Object:
    """What the dynamic loader reads from one program or library."""

    def __init__(self, path: str) -> None:
        opened = open_file(path)
        file = Elf(opened.fd)
        self.path, self.kind = path, (file.machine, file.is_64)
        self.loader: str | None = None
        tags: list[tuple[int, int]] = []
        layout = struct.Struct("<QQ" if file.is_64 else "<II")
        for segment in file.segments:
            if segment.kind == elf.PT_INTERP:
                self.loader = os.fsdecode(string_at(file.read(segment.offset, segment.file_size), 0))
            elif segment.kind == elf.PT_DYNAMIC:
                size = segment.file_size // layout.size * layout.size
                tags += layout.iter_unpack(file.read(segment.offset, size))
        strings = _dynamic_strings(file, dict(tags))
        self.texts: defaultdict[int, list[str]] = defaultdict(list)
        for tag, value in tags:
            if tag in (_NEEDED, _SONAME, _RPATH, _RUNPATH):
                self.texts[tag].append(os.fsdecode(string_at(strings, value)))

    def folders(self, tag: int) -> list[str]:
        origin = os.path.dirname(self.path)
        listed = (folder for text in self.texts[tag] for folder in text.split(":"))
        return [folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for folder in listed]


def _dynamic_strings(file: Elf, tags: dict[int, int]) -> bytes:
    address, size = tags.get(5, 0), tags.get(10, 0)  # DT_STRTAB, DT_STRSZ
    for segment in file.segments:
        if segment.kind == elf.PT_LOAD and 0 <= address - segment.address < segment.file_size:
            return file.read(segment.offset + address - segment.address, size)
    return b""


def program_files(path: str, env: Mapping[str, str] | None = None) -> list[str]:
    """Returns the real path of the program, or of a script's interpreter, and then those of its libraries.

    The libraries are in the order of loading.
    """
    env = os.environ if env is None else env
    path = os.path.realpath(_interpreter(os.fspath(path), env))
    try:
        program = _Object(path)
    except OSError:
        return [path]
    if not program.loader:
        return [path]
    found, names = {path: None}, set()
    cache = _loader_cache()
    from_env = [folder for folder in re.split("[:;]", env.get("LD_LIBRARY_PATH", "")) if folder]
    program.texts[_NEEDED][:0] = env.get("LD_PRELOAD", "").replace(":", " ").split()
    queue = deque([(program, list[str]())])
    while queue:
        user, inherited = queue.popleft()
        runpath = user.folders(_RUNPATH)
        rpath = inherited if runpath else user.folders(_RPATH) + inherited
        folders = ([] if runpath else rpath) + from_env + runpath
        for name in user.texts[_NEEDED]:
            if name not in names and (library := _first_fit(_candidates(name, folders, cache), program)):
                names.update([name, *library.texts[_SONAME]])
                found[os.path.realpath(library.path)] = None
                queue.append((library, rpath))
    return list({**found, os.path.realpath(program.loader): None})


def _interpreter(path: str, env: Mapping[str, str]) -> str:
    for _ in range(_MOST_INTERPRETERS):
        try:
            file = open_file(path)
            head = os.pread(file.fd, 256, 0)
        except OSError:
            break
        words = [os.fsdecode(word) for word in head[2:].partition(b"\n")[0].split()]
        if not head.startswith(b"#!") or not words:
            break
        path = words[0]
        if os.path.basename(path) == "env":
            command = next((word for word in words[1:] if not word.startswith("-") and "=" not in word), "")
            path = shutil.which(command, path=env.get("PATH")) or path
    return path


def _candidates(name: str, folders: list[str], cache: Mapping[str, list[str]]) -> Iterator[str]:
    if "/" in name:
        yield name
        return
    yield from (os.path.join(folder, name) for folder in folders)
    yield from cache.get(name, ())
    usual = [*glob.glob("/usr/lib/*-linux-*"), "/lib64", "/usr/lib64", "/lib", "/usr/local/lib", "/usr/lib"]
    yield from (os.path.join(folder, name) for folder in usual)


def _first_fit(paths: Iterator[str], program: _Object) -> _Object | None:
    for path in paths:
        with suppress(OSError):
            if (library := _Object(path)).kind == program.kind:
                return library
    return None


def _loader_cache() -> dict[str, list[str]]:
    paths = defaultdict(list)
    with suppress(OSError, struct.error):
        data = Path("/etc/ld.so.cache").read_bytes()
        data = data[data.find(_CACHE_MAGIC) :]
        (count,) = struct.unpack_from("<I", data, len(_CACHE_MAGIC))
        for _, name, path in struct.iter_unpack("<III12x", data[48 : 48 + 24 * count]):
            paths[os.fsdecode(string_at(data, name))].append(os.fsdecode(string_at(data, path)))
    return paths
