"""What a prompt and a notebook show."""

from __future__ import annotations

import html
from collections.abc import Sequence

from pyperfbpf.errors import printable
from pyperfbpf.formats.keys import value_text
from pyperfbpf.samples.table import Table

ROWS = 5

_WIDEST = 28


def first_rows(table: Table) -> list[str]:
    """Returns the lines of a table of the first few rows. It leaves stacks out, since naming them reads files."""
    head = table._take(slice(0, ROWS))
    names = [name for name in head.columns if name not in ("stack", "raw", "branches")]
    if not len(head) or not names:
        return []
    columns = [[value_text(name, value) for value in head._column(name).public().tolist()] for name in names]
    return aligned([list(map(printable, names)), *zip(*columns, strict=True)], len(table))


def aligned(rows: Sequence[Sequence[str]], total: int) -> list[str]:
    """Lines up a heading and the first of `total` rows."""
    cells = [[cell if len(cell) <= _WIDEST else cell[: _WIDEST - 3] + "..." for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    more = total - len(rows) + 1
    return ["  ".join(map(str.rjust, row, widths)) for row in cells] + [f"... and {more:,} more"] * (more > 0)


def framed(page: bytes) -> str:
    """Wraps a page for a notebook. In the sandbox its script runs, but cannot reach the notebook."""
    style = "width:100%;height:640px;border:0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page.decode())}"></iframe>'
