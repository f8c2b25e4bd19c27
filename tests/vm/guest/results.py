"""A pytest plugin that writes down what a row does as it goes, so that a run that is cut short still counts.

Each line is a JSON object. The first describes the machine, and those after it hold outcomes of tests.
"""

import json
import os
from pathlib import Path

import pytest

import pyperfbpf as pb


def _write(**line):
    with open(os.environ["PYPERFBPF_RESULTS"], "a") as results:
        print(json.dumps(line), file=results)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Leaves out the tests that the harness has listed as done, and notes which are to come."""
    done = json.loads(Path(os.environ["PYPERFBPF_RESULTS"]).with_name("done.json").read_text())
    tests = {item.nodeid: done.get(item.nodeid, "not run") for item in items}
    config.hook.pytest_deselected(items=[item for item in items if item.nodeid in done])
    items[:] = [item for item in items if item.nodeid not in done]
    _write(release=os.uname().release, machine=os.uname().machine, tests=tests)


def pytest_collectreport(report):
    if report.failed:
        _write(broken=True)


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        refused = report.passed and ("refused", True) in report.user_properties
        _write(tests={report.nodeid: "refused" if refused else report.outcome})
    if report.failed:  # at once, since the guest may be minutes from its summary, or never get there
        print(f"\n{report.nodeid}\n" + "\n".join(report.longreprtext.splitlines()[-15:]), flush=True)


def pytest_sessionfinish():
    _write(features=dict(pb.features()))
