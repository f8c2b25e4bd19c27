"""Runs the scenes of tests/workloads/labelled.py under a Profiler, here or in another process."""

import json
import mmap
import os
import shutil

import pyperfbpf as pb
from pyperfbpf import labels
from tests.workloads import labelled

NAMES = ("route", "tenant", "task")
FIELDS = ["addr", *(f"label.{name}" for name in NAMES)]
PAGES = f"addr in {labelled.START}..{labelled.END}"


def options(where=None, **others):
    fields = {} if "count_by" in others else {"fields": FIELDS}
    return {"period": 1, "where": f"{PAGES} and ({where})" if where else PAGES, **fields, **others}


def here(*names, **given):
    """A recording of the scenes' faults in this process, and the labels that each page should have."""
    with labelled.Scenes(pb.label) as scenes, pb.Profiler("page-faults", **options(**given)) as profiler:
        for name in names:
            getattr(scenes, name)()
    return profiler.recording(), scenes.expected


def lone_module(folder):
    """An environment in which an interpreter finds `labels`, and nothing else of the package."""
    shutil.copy(labels.__file__, folder)
    return {**os.environ, "PYTHONPATH": str(folder)}


def elsewhere(folder, launcher, *names, **given):
    """The same as `here`, in a command."""
    report = folder / "report.json"
    command = pb.Command([*launcher, labelled.__file__, str(report), *names], env=lone_module(folder))
    recording = pb.record("page-faults", command, **options(**given))
    assert recording.returncode == 0
    return recording, json.loads(report.read_text())


def pages(samples):
    return sorted(((samples["addr"] - labelled.START) // mmap.PAGESIZE).tolist())


def assert_exact(samples, expected):
    """Each page was faulted once, under its own labels."""
    assert pages(samples) == list(range(len(expected))) != []
    columns = [samples[name].tolist() for name in FIELDS]
    found = [
        {name: value for name, value in zip(NAMES, values, strict=True) if value is not None}
        for _, *values in sorted(zip(*columns, strict=True))
    ]
    assert found == expected
