"""A pytest plugin that writes down what a row did, for the compatibility page."""

import json
import os
from pathlib import Path

import pyperfbpf as pb

_outcomes = {}


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        refused = report.passed and ("refused", True) in report.user_properties
        _outcomes[report.nodeid] = "refused" if refused else report.outcome
    if report.failed:  # at once, since the guest may be minutes from its summary, or never get there
        print(f"\n{report.nodeid}\n" + "\n".join(report.longreprtext.splitlines()[-15:]), flush=True)


def pytest_sessionfinish():
    results = {"release": os.uname().release, "machine": os.uname().machine, "tests": _outcomes}
    results["features"] = dict(pb.features())
    Path(os.environ["PYPERFBPF_RESULTS"]).write_text(json.dumps(results))
