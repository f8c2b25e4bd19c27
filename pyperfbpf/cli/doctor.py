"""`pyperfbpf doctor`"""

from __future__ import annotations

import os
import shutil
import sys
import textwrap
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import click

import pyperfbpf as pb
from pyperfbpf.cli.terminal import aligned, print_json
from pyperfbpf.live.features import DESCRIPTIONS
from pyperfbpf.live.system.connector import Connector
from pyperfbpf.samples.arrow import require_pyarrow
from pyperfbpf.symbols.search.lookup import kernel_symbols


class Finding(NamedTuple):
    name: str
    what: str
    ok: bool
    cure: str = ""


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the findings as one JSON object.")
def doctor(as_json: bool) -> int:
    """Say what works here, and how to cure what doesn't.

    Each thing is really tried. The exit status is 0 if samples can be filtered in the kernel.
    """
    warnings.simplefilter("ignore")
    main = _attempt("filter", "filtering samples in the kernel", _filter)
    # Where nothing can be sampled, the others would only repeat why.
    findings = [main, *(_attempt(*check) for check in (*(_SAMPLING if main.ok else ()), *_AROUND))]
    features = pb.features()
    system = os.uname()
    if as_json:
        checks = {f.name: {"ok": f.ok, "what": f.what, "cure": f.cure or None} for f in findings}
        about = {"ok": main.ok, "kernel": system.release, "machine": system.machine}
        print_json({**about, "checks": checks, "features": features})
        return int(not main.ok)

    click.echo(
        f"Linux {system.release} on {system.machine}, Python {sys.version.split()[0]}, uid {os.geteuid()}\n"
    )
    for finding in findings:
        click.echo(f"{_mark(finding.ok)} {finding.what}")
        for line in finding.cure.splitlines():
            click.echo(textwrap.fill(line, 100, initial_indent=" " * 6, subsequent_indent=" " * 6))
    click.echo("\nFeatures of this kernel and machine (? takes more privilege to find out):")
    rows = [(name, *DESCRIPTIONS[name]) for name in features]
    lines = aligned([(name, f"from {kernel}", what) for name, what, kernel in rows], "<<<")
    for has, line in zip(features.values(), lines, strict=True):
        click.echo(f"{_mark(has)} {line}")
    return int(not main.ok)


def _mark(ok: bool | None) -> str:
    return click.style(*{True: ("yes", "green"), False: ("no ", "red"), None: ("?  ", "yellow")}[ok])


def _attempt(name: str, what: str, check: Callable[[], object]) -> Finding:
    try:
        check()
    except (pb.Error, OSError) as error:
        return Finding(name, what, False, str(error))
    return Finding(name, what, True)


def _sample(event: Any, **options: Any) -> pb.Recording:
    return pb.record(event, pb.Command([sys.executable, "-I", "-S", "-c", ""]), **options)


def _filter() -> None:
    recording = _sample("page-faults", period=1, where="addr & 0x1000", fields=["addr"])
    if not len(recording) or not recording.stats.filtered or not (recording["addr"] & 0x1000).all():
        raise pb.Error(f"A trial filter gave the wrong samples. Please report this: {recording.stats}")


def _kernel_names() -> None:
    if not kernel_symbols("schedule"):
        raise pb.Error(
            "/proc/kallsyms hides its addresses. Grant CAP_SYSLOG, and set kernel.kptr_restrict below 2."
        )


def _compiler() -> None:
    if not shutil.which(os.environ.get("CLANG") or "clang"):
        raise pb.Error("Only your own BPF programs need it. Install clang, or name one in CLANG.")


_SAMPLING: list[tuple[str, str, Callable[[], object]]] = [
    ("stacks", "stacks (-g, --call-graph)", lambda: _sample("page-faults", period=100, stacks=True)),
    ("count_by", "counting in the kernel (--count-by)", lambda: _sample("page-faults", count_by=["cpu"])),
    ("hardware", "hardware events, such as cycles", lambda: _sample("cycles")),
    ("watchpoints", "watchpoints (watch)", lambda: _sample(pb.Watchpoint(0x1000))),
    (
        "gates",
        "gates on functions (--inside)",
        lambda: _sample("cpu-clock", gate=pb.Gate.inside("Py_BytesMain")),
    ),
]
_AROUND: list[tuple[str, str, Callable[[], object]]] = [
    ("named", "following processes by name (--name)", lambda: Connector().close()),
    ("kernel_names", "names of kernel functions", _kernel_names),
    ("parquet", "Parquet and Arrow", require_pyarrow),
    ("build", "compiling BPF programs (build)", _compiler),
]
