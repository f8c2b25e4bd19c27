"""What editors, documentation tools and run-time type checkers ask of the public API."""

import importlib.metadata
import inspect
import typing
from functools import cached_property

import pytest

import pyperfbpf as pb
from pyperfbpf import build
from pyperfbpf.analysis.diff import Change, Diff
from pyperfbpf.bpf.globals import Globals
from pyperfbpf.bpf.maps import Map
from pyperfbpf.bpf.perf_buffer import PerfBuffer
from pyperfbpf.bpf.programs import Link, Program
from pyperfbpf.bpf.ring_buffer import RingBuffer
from pyperfbpf.samples.columns import Branch
from pyperfbpf.samples.rows import Row

#: Users never import these, but the public API hands them out.
HANDED_OUT = [Branch, Change, Diff, Globals, Link, Map, PerfBuffer, Program, RingBuffer, Row]
PUBLIC = [*(getattr(pb, name) for name in pb.__all__), build.compile_bpf, *HANDED_OUT]


def methods(cls):
    for name, member in inspect.getmembers(cls):
        if isinstance(member, property | cached_property):
            member = member.fget if isinstance(member, property) else member.func
        is_public = name.startswith("__") or not name.startswith("_")
        if (
            is_public
            and inspect.isroutine(member)
            and "pyperfbpf" in (getattr(member, "__module__", "") or "")
        ):
            yield member


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_it_has_a_docstring_and_type_hints_that_resolve(public):
    assert public.__doc__ and not public.__doc__.startswith(f"{public.__name__}(")  # as a dataclass makes up
    for part in (public, *(methods(public) if inspect.isclass(public) else ())):
        assert typing.get_type_hints(part).keys() >= inspect.get_annotations(part).keys()


def test_the_version_is_the_installed_packages():
    assert pb.__version__ == importlib.metadata.version("pyperfbpf")
