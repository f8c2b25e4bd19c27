"""Where each version of CPython keeps what a stack is made of. A test checks every number against its headers.

The numbers are offsets in bytes, and are the same on x86-64 and arm64. From 3.13 an interpreter publishes most of
its own in `_Py_DebugOffsets`, and the kernel side takes those from the running process instead.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from pyperfbpf._native import ffi, lib

#: The members of struct ppb_python_layout, which says what each one is.
MEMBERS = tuple(name for name, _ in ffi.typeof("struct ppb_python_layout").fields)


@dataclass(frozen=True)
class Version:
    """One minor version of Python 3, with or without the GIL."""

    minor: int
    free_threaded: bool
    offsets: Mapping[str, int]  # a member that the version lacks is left out
    published: Mapping[str, int] = field(default_factory=dict)  # where _Py_DebugOffsets has a member's offset

    def for_bpf(self) -> dict[str, dict[str, int]]:
        """As a struct ppb_python_version."""
        own = {**self.offsets, "minor": self.minor, "free_threaded": int(self.free_threaded)}
        return {
            "layout": {name: own.get(name, lib.PPB_PYTHON_LACKS) for name in MEMBERS},
            "published": {name: self.published.get(name, 0) for name in MEMBERS},
        }


# ruff: noqa: C408
# fmt: off
_OBJECTS = dict(
    object_type=8, object_size=16, type_basic_size=32, bytes_data=32,
    str_length=16, str_state=32, str_kind_shift=2, str_ascii_data=48, str_data=72,
)
_3_10 = _OBJECTS | dict(
    thread_id=176, thread_frame=24, thread_cframe=48, thread_context=240, cframe_previous=8,
    frame_previous=24, frame_code=32, frame_instruction=96, frame_object_size=360,
    code_name=112, code_file=104, code_lines=120, code_first_line=40, code_size=176,
)
_3_11 = _OBJECTS | dict(
    thread_id=152, thread_cframe=56, thread_context=224, cframe_frame=8, cframe_previous=16,
    frame_previous=48, frame_code=32, frame_instruction=56, frame_owner=69, frame_is_entry=68,
    code_name=128, code_file=112, code_lines=136, code_first_line=72, code_first_traceable=168, code_size=184,
)
_FROM_3_12 = _OBJECTS | dict(
    str_ascii_data=40, str_data=56, frame_previous=8, frame_code=0, frame_instruction=56, frame_owner=70,
    code_name=128, code_file=112, code_lines=136, code_first_line=68, code_version=92,
)
_3_12 = _FROM_3_12 | dict(
    thread_id=136, thread_cframe=56, thread_context=208, cframe_frame=0, cframe_previous=8,
    code_first_traceable=176, code_size=192,
)
_3_13 = _FROM_3_12 | dict(
    thread_id=152, thread_frame=72, thread_context=208, interpreter_generation=17000, code_first_traceable=184,
    code_size=200,
)
_3_14 = _3_13 | dict(interpreter_generation=7992, frame_owner=74, code_first_traceable=192, code_size=208)
_THREAD_3_15 = dict(thread_id=176, thread_context=232)
_3_13_FREE = _3_13 | dict(
    object_type=24, object_size=32, type_basic_size=48, bytes_data=48,
    str_length=32, str_state=48, str_ascii_data=56, str_data=72,
    code_name=144, code_file=128, code_lines=152, code_first_line=84, code_version=108, code_first_traceable=200,
    code_size=216, interpreter_generation=20092,
)
_3_14_FREE = _3_13_FREE | dict(
    str_kind_shift=8, frame_owner=78, frame_copy=72, code_first_traceable=208, code_copies=224, code_size=232,
    interpreter_generation=8024,
)

_PUBLISHED_3_13 = dict(
    thread_id=192, thread_frame=184, frame_previous=232, frame_code=240, frame_instruction=248,
    frame_owner=264, code_name=296, code_file=280, code_lines=304, code_first_line=312, code_size=344,
    object_type=360, object_size=520, bytes_data=528, str_length=552, str_state=544, str_ascii_data=560,
)
_PUBLISHED_3_14 = dict(
    thread_id=216, thread_frame=208, frame_previous=256, frame_code=264, frame_instruction=272,
    frame_owner=288, code_name=336, code_file=320, code_lines=344, code_first_line=352, code_size=384,
    object_type=408, object_size=600, bytes_data=608, str_length=632, str_state=624, str_ascii_data=640,
    interpreter_generation=160,
)
_COPIES_3_14 = dict(frame_copy=304, code_copies=392)
_PUBLISHED_3_15 = dict(
    thread_id=240, thread_frame=208, frame_previous=320, frame_code=328, frame_instruction=336,
    frame_owner=352, code_name=400, code_file=384, code_lines=408, code_first_line=416, code_size=448,
    object_type=472, object_size=696, bytes_data=704, str_length=728, str_state=720, str_ascii_data=736,
    interpreter_generation=160,
)
_COPIES_3_15 = dict(frame_copy=368, code_copies=456)
# fmt: on

#: The kernel side expects the three that publish nothing to come first.
VERSIONS = (
    Version(10, False, _3_10),
    Version(11, False, _3_11),
    Version(12, False, _3_12),
    Version(13, False, _3_13, _PUBLISHED_3_13),
    Version(13, True, _3_13_FREE, _PUBLISHED_3_13),
    Version(14, False, _3_14, _PUBLISHED_3_14),
    Version(14, True, _3_14_FREE, _PUBLISHED_3_14 | _COPIES_3_14),
    Version(15, False, _3_14 | _THREAD_3_15 | {"interpreter_generation": 7944}, _PUBLISHED_3_15),
    Version(
        15, True, _3_14_FREE | _THREAD_3_15 | {"interpreter_generation": 7952}, _PUBLISHED_3_15 | _COPIES_3_15
    ),
)
OLDEST, NEWEST = VERSIONS[0].minor, VERSIONS[-1].minor


def versions_for_bpf() -> list[dict[str, dict[str, int]]]:
    """The kernel side's table, whose spare rows are of no version."""
    spare = [Version(0, False, {})] * (lib.PPB_PYTHON_VERSIONS - len(VERSIONS))
    return [version.for_bpf() for version in (*VERSIONS, *spare)]
