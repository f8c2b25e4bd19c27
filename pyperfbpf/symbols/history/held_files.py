"""Holds the files of a live recording open, so that their names outlive the processes that ran them."""

import os
from contextlib import suppress

from pyperfbpf.perf.sideband import Mmap
from pyperfbpf.symbols.binaries import files
from pyperfbpf.symbols.binaries.elf import Elf
from pyperfbpf.symbols.binaries.files import OpenFile
from pyperfbpf.symbols.history import procfs, vdso
from pyperfbpf.symbols.history.mapped_files import open_mapped
from pyperfbpf.symbols.history.mappings import Identity, identity, is_file, may_be_generated


class HeldFiles:
    """The descriptors that one History holds."""

    def __init__(self) -> None:
        self.binaries: dict[Identity, OpenFile] = {}
        #: For each process that has generated code and a /tmp of its own: that folder, and the id by
        #: which the process knows itself.
        self.jit_folders: dict[int, tuple[OpenFile, int]] = {}
        self._found_ids: dict[Identity, bytes] = {}
        self._jit_pids: set[int] = set()

    def hold(self, mapping: Mmap) -> Mmap:
        """Holds a mapping's file open, and gives the record the build id that the kernel did not."""
        if may_be_generated(mapping.path):
            self._hold_jit_folder(mapping.pid)
        if mapping.path == vdso.NAME and vdso.is_64_bit(mapping):
            return mapping._replace(build_id=vdso.build_id())
        if not is_file(mapping.path):
            return mapping
        key = identity(mapping)
        if key in self._found_ids:
            known = mapping._replace(build_id=self._found_ids[key])
            if self._is_held(known):  # which also keeps its inode from being reused
                return known
        elif self._is_held(mapping):
            return mapping
        with suppress(OSError):
            if file := open_mapped(mapping, live=True):
                if not mapping.build_id and (build_id := Elf(file.fd).build_id[:20]):
                    self._found_ids[key] = build_id
                    mapping = mapping._replace(build_id=build_id)
                # Without a build id, a file that was written over has the identity of its former self.
                if (mapping.build_id or key not in self.binaries) and (held := files.pin(file)):
                    self.binaries[identity(mapping)] = held
        return mapping

    def _is_held(self, mapping: Mmap) -> bool:
        file = self.binaries.get(identity(mapping))
        return file is not None and file.unchanged()

    def _hold_jit_folder(self, pid: int) -> None:
        if pid in self._jit_pids:
            return
        self._jit_pids.add(pid)
        with suppress(OSError):
            folder = OpenFile(os.open(f"/proc/{pid}/root/tmp", os.O_PATH | os.O_DIRECTORY))
            inner = procfs.innermost_pid(pid)
            ours = inner == pid and os.path.samestat(os.fstat(folder.fd), os.stat("/tmp"))
            if not ours and (held := files.pin(folder)):
                self.jit_folders[pid] = held, inner
