"""One self-contained page. The files in page/ draw it from the data that is gathered here."""

from __future__ import annotations

import base64
import hashlib
import json
from dataclasses import asdict, replace
from importlib.resources import files
from string import Template
from typing import Any, BinaryIO

import numpy as np

from pyperfbpf.errors import printable
from pyperfbpf.fields.store import EventInfo
from pyperfbpf.formats.calls import call_paths, call_tree, own_weights, total_weights
from pyperfbpf.formats.heat import heat_map
from pyperfbpf.formats.profile import by_event, summarise, unit
from pyperfbpf.samples.stats import Stats
from pyperfbpf.samples.table import Table

MOST_NODES = 200_000  # which keeps the page to a few megabytes
_TOP_FUNCTIONS = 1000  # listed even if the graph has no room for them


def write(file: BinaryIO, samples: Table, stats: Stats, where: str | None) -> None:
    machine = samples._store.machine
    data = {
        "machine": [printable(fact) for fact in (machine.host, machine.arch, machine.release) if fact],
        "where": where and "\n".join(map(printable, where.strip("\ufeff\r\n").expandtabs(4).splitlines())),
        "stats": asdict(stats),
        "profiles": [_describe(event, part) for event, part in by_event(samples)],
    }
    _write_page(file, data)


def _write_page(file: BinaryIO, data: dict[str, Any]) -> None:
    page, style, script = (
        (files("pyperfbpf.formats") / "page" / f"page.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    text = Template(page).substitute(
        style=style,
        script=script,
        script_hash="sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # Without a `<`, nothing in the data can end its element or open a comment.
        data=json.dumps(data, separators=(",", ":")).replace("<", r"\u003c"),
    )
    file.write(text.encode())


def _describe(event: EventInfo, samples: Table) -> dict[str, Any]:
    profile = summarise(samples, lines=True)
    calls = call_paths(profile)
    tree = call_tree(calls, profile.weights, MOST_NODES)
    own, total = own_weights(calls, profile.weights), total_weights(calls, profile.weights)
    top = (np.argsort(weights)[-_TOP_FUNCTIONS:] for weights in (own, total))
    needed = np.unique(np.concatenate([tree.function[1:], *top]))
    functions = [calls.functions[number] for number in needed.tolist()]
    heat = heat_map(samples)
    return {
        "event": printable(event.name),
        "unit": unit(event, samples),
        "samples": int(profile.counts.sum()),
        "weight": int(profile.weights.sum()),
        "functions": {
            **{
                part: [getattr(function, part) for function in functions]
                for part in ("name", "module", "kind")
            },
            "self": own[needed].tolist(),
            "total": total[needed].tolist(),
        },
        "tree": {
            "parent": tree.parent.tolist(),
            "function": [-1, *np.searchsorted(needed, tree.function[1:]).tolist()],
            "total": tree.total.tolist(),
            "self": tree.own.tolist(),
            "pruned": tree.pruned,
        },
        "heat": heat
        and {
            "addresses": list(map(hex, heat.addresses.tolist())),  # too long for JavaScript's numbers
            "size": heat.size,
            "step": heat.step,
            "counts": heat.counts.tolist(),
        },
    }


def write_diff(file: BinaryIO, old: Table, new: Table) -> None:
    """Writes the old profile and the new one on one page. Each side has the samples of one event."""
    sides = (("old", *by_event(old)[0]), ("new", *by_event(new)[0]))
    profiles = [_describe(replace(event, name=f"{side}: {event.name}"), part) for side, event, part in sides]
    _write_page(file, {"machine": [], "where": None, "stats": {}, "profiles": profiles})
