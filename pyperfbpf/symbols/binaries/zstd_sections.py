"""Unpacks debug sections that are compressed with zstd, which libdw reads only from version 0.189 on."""

import os
import struct

from pyperfbpf.symbols.binaries.elf import Elf, ElfError
from pyperfbpf.symbols.binaries.files import OpenFile, memory_file

_SHF_COMPRESSED = 0x800
_ZSTD = b"\x02\0\0\0"  # ELFCOMPRESS_ZSTD
_LARGEST_SECTION = 2**32


def without_zstd(file: OpenFile) -> OpenFile:
    """Returns the file itself if it has no such sections, and otherwise a copy in memory with them unpacked."""
    elf = Elf(file.fd)
    packed = {
        index: section
        for index, section in enumerate(elf.sections)
        if section.flags & _SHF_COMPRESSED and elf.read(section.offset, 4) == _ZSTD
    }
    if not packed:
        return file
    import zstandard

    copy = memory_file(elf.read(0, os.fstat(file.fd).st_size))
    header = struct.Struct("<8xQQ" if elf.is_64 else "<4xII")
    with open(copy.fd, "r+b", closefd=False) as stream:
        for index, section in packed.items():
            size, align = header.unpack(elf.read(section.offset, header.size))
            offset = stream.seek(stream.seek(0, os.SEEK_END) + 15 & -16)
            # A linker may compress the parts of a section side by side, each as a frame of its own.
            source = elf.contents(section)[header.size :]
            reader = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)
            left = min(size, _LARGEST_SECTION)
            try:
                while left and (block := reader.read(min(left, 2**20))):
                    left -= stream.write(block)
            except zstandard.ZstdError as error:
                raise ElfError(str(error)) from None
            if stream.tell() - offset != size:
                raise ElfError("a compressed section does not have the size that it states")
            plain = section._replace(
                flags=section.flags ^ _SHF_COMPRESSED, offset=offset, size=size, align=align
            )
            entry = struct.pack(elf.section_layout, *plain)
            stream.seek(elf.section_table[0] + index * len(entry))
            stream.write(entry)
    return copy
