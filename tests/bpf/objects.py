"""The BPF objects that these tests load."""

import functools
import tempfile
from pathlib import Path

from pyperfbpf.bpf.raw import run_program
from pyperfbpf.build import compile_bpf

PREAMBLE = """
#include <stdbool.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
char LICENSE[] SEC("license") = "Dual MIT/GPL";
"""


@functools.cache
def from_text(text, *flags):
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "test.bpf.c")
        source.write_text(text)
        return compile_bpf(source, flags=["-Werror", *flags]).read_bytes()


def image(name):
    return from_text((Path(__file__).parent / "programs" / f"{name}.bpf.c").read_text())


def run(bpf, times=1):
    """Runs the object's program `run`, and gives what it returned last."""
    return [run_program(bpf.programs["run"].fileno()) for _ in range(times)][-1]
