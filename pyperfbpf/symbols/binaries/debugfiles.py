"""Finds the separate files that hold a binary's symbols and DWARF."""

import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pyperfbpf.errors import notice
from pyperfbpf.symbols.binaries.elf import SHT_NOBITS, Elf, ElfError, same_build, string_at
from pyperfbpf.symbols.binaries.files import OpenFile, memory_file, open_file

_SERVER_TIMEOUT = 10  # seconds of silence
_LARGEST_MINI_DEBUG = 2**28
_fruitless: set[str] = set()  # servers that failed, and addresses that they do not have


def has_dwarf(file: Elf) -> bool:
    return b".debug_info" in file.named or b".zdebug_info" in file.named


def is_debug_file(path: str) -> bool:
    """Whether a file describes a binary's code without holding it."""
    with suppress(OSError):
        file = open_file(path)
        text = Elf(file.fd).named.get(b".text")
        return text is not None and text.kind == SHT_NOBITS
    return False


def debug_file(binary: Elf, path: str, root: str = "") -> OpenFile | None:
    """Finds a binary's debug file by its build id or by its .gnu_debuglink.

    The file may be among ours, or under the `root` folder of the process that ran the binary.
    """
    if found := by_build_id(binary.build_id, root):
        return found
    if section := binary.named.get(b".gnu_debuglink"):
        link = binary.contents(section)
        name, folder = os.fsdecode(string_at(link, 0)), os.path.dirname(path)
        for candidate in (folder, f"{folder}/.debug", *(top + folder for top in _folders())):
            for prefix in {"", root}:
                with suppress(OSError):
                    file = open_file(f"{prefix}{candidate}/{name}")
                    debug = Elf(file.fd)
                    if binary.build_id:
                        if same_build(binary.build_id, debug.build_id) and has_dwarf(debug):
                            return file
                    elif _checksum(file) == link[-4:]:
                        return file
    return download(binary.build_id, "debuginfo")


def shared_file(debug: Elf, root: str = "") -> OpenFile | None:
    """Finds the file into which dwz moved what several debug files have in common."""
    section = debug.named.get(b".gnu_debugaltlink")
    if not section:
        return None
    name, _, build_id = debug.contents(section).partition(b"\0")
    path = os.path.join(os.path.dirname(os.readlink(f"/proc/self/fd/{debug.fd}")), os.fsdecode(name))
    found = by_build_id(build_id, root) or _first_with(build_id, [path, root + path])
    return found or download(build_id, "debuginfo")


def mini_debug_file(binary: Elf) -> OpenFile | None:
    """Unpacks the symbols that Fedora and its kin compress into stripped binaries."""
    if section := binary.named.get(b".gnu_debugdata"):
        import lzma

        try:
            packed = binary.contents(section)
            return memory_file(lzma.LZMADecompressor().decompress(packed, _LARGEST_MINI_DEBUG))
        except lzma.LZMAError:
            raise ElfError("its .gnu_debugdata is damaged") from None
    return None


def by_build_id(build_id: bytes, root: str = "") -> OpenFile | None:
    folders = [*_folders(), f"{root}/usr/lib/debug"]
    return _first_with(build_id, (f"{folder}/{_entry(build_id)}.debug" for folder in folders))


def copy_of_binary(build_id: bytes) -> OpenFile | None:
    """Looks for a copy of a binary in the debug folders, in perf's cache and on a server."""
    folders = [*_folders(), os.path.expanduser("~/.debug")]
    paths = (f"{folder}/{_entry(build_id)}{end}" for folder in folders for end in ("", "/elf", "/vdso"))
    return _first_with(build_id, paths) or download(build_id, "executable")


def download(build_id: bytes, kind: str) -> OpenFile | None:
    """Fetches a file from debuginfod into its usual cache, if the user has asked for that.

    Distributions set DEBUGINFOD_URLS for everyone, so that variable alone is not consent.
    """
    if not build_id or os.environ.get("PYPERFBPF_DEBUGINFOD") != "1":
        return None
    import shutil
    import tempfile
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import urlopen

    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cache = os.environ.get("DEBUGINFOD_CACHE_PATH") or f"{caches}/debuginfod_client"
    path = Path(cache, build_id.hex(), kind)
    for server in os.environ.get("DEBUGINFOD_URLS", "").split():
        url = f"{server.rstrip('/')}/buildid/{build_id.hex()}/{kind}"
        if _first_with(build_id, [str(path)]) or {server, url} & _fruitless:
            continue
        try:
            with urlopen(url, timeout=_SERVER_TIMEOUT) as reply:
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                    with open(f"{scratch}/{kind}", "wb") as partial:
                        shutil.copyfileobj(reply, partial)
                    if getattr(reply, "length", None):
                        raise OSError("the download broke off")
                    os.replace(partial.name, path)
        except HTTPError as refusal:
            refusal.close()
            _fruitless.add(url)
        except (OSError, ValueError, HTTPException) as error:
            _fruitless.add(server)
            notice(f"no debug files from {server}: {error}. Check DEBUGINFOD_URLS.")
    return _first_with(build_id, [str(path)])


def _folders() -> list[str]:
    return [*filter(None, os.environ.get("PYPERFBPF_DEBUG_PATH", "").split(":")), "/usr/lib/debug"]


def _entry(build_id: bytes) -> str:
    return f".build-id/{build_id[:1].hex()}/{build_id[1:].hex()}"


def _first_with(build_id: bytes, paths: Iterable[str]) -> OpenFile | None:
    for path in paths if build_id else ():
        with suppress(OSError):
            file = open_file(path)
            if same_build(build_id, Elf(file.fd).build_id):
                return file
    return None


def _checksum(file: OpenFile) -> bytes:
    crc = offset = 0
    while block := os.pread(file.fd, 2**20, offset):
        crc, offset = zlib.crc32(block, crc), offset + len(block)
    return crc.to_bytes(4, "little")
