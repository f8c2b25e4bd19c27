"""C++ and Rust names as people write them."""

import re

_MANGLED = ("_Z", "_R")
_QUALIFIERS = re.compile(r"( (const|volatile|&&?))+$")
_VERSION = re.compile(r"@@?(?!plt$)[\w.]+$")


def readable(raw: bytes) -> str:
    """A symbol without its version, demangled without parameters as perf shows it."""
    name = unversioned(raw)
    if not name.startswith(_MANGLED) or not name.isascii():
        return name
    from multi_demangle import DemangleOptions, demangle_symbol  # type: ignore[import-untyped]

    name, at, suffix = name.partition("@")
    return _QUALIFIERS.sub("", demangle_symbol(name, DemangleOptions.name_only())) + at + suffix


def unversioned(raw: bytes) -> str:
    name = raw.decode(errors="surrogateescape")
    return _VERSION.sub("", name) if "@" in name else name
