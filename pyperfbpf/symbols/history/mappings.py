"""What a mapping record says about the memory behind it."""

from mmap import PROT_EXEC

from pyperfbpf.perf.sideband import Mmap

_DELETED = " (deleted)"
_ANONYMOUS = ("//anon", "[anon", "/dev/zero", "/anon_hugepage", "/SYSV", "[heap]", "[stack")

#: What tells one mapped file from another: its path, with its build id or else its device and inode.
Identity = tuple[str, bytes, int, int]


def identity(mapping: Mmap) -> Identity:
    if mapping.build_id:
        return mapping.path, mapping.build_id, 0, 0
    return mapping.path, b"", mapping.device, mapping.inode


def may_be_same(one: Mmap, other: Mmap) -> bool:
    """Whether two mappings can be of one file.

    This is looser than comparing identities, because a file's data may be recorded with its inode while its
    code is recorded with its build id.
    """
    if plain_path(one.path) != plain_path(other.path):
        return False
    if one.build_id and other.build_id:
        return one.build_id == other.build_id
    return one.inode == other.inode or not (one.inode and other.inode)


def is_code(mapping: Mmap) -> bool:
    return bool(mapping.prot & PROT_EXEC)


def is_anonymous(path: str) -> bool:
    return path.startswith(_ANONYMOUS)


def may_be_generated(path: str) -> bool:
    """Whether code in a mapping with this path may have been written by a JIT compiler."""
    return is_anonymous(path) or path.startswith("/memfd:")


def is_file(path: str) -> bool:
    return path.startswith("/") and not is_anonymous(path)


def plain_path(path: str) -> str:
    return path.removesuffix(_DELETED)
