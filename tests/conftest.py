"""What every test shares: skips fail in CI, and so does a leaked descriptor anywhere."""

import gc
import os

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI may not skip: {report.longrepr}"
    return report


def _kernel_descriptors():
    found = []
    for entry in os.scandir("/proc/self/fd"):
        try:
            target = os.readlink(entry.path)
        except FileNotFoundError:
            continue
        if any(kind in target for kind in ("bpf-", "bpf_link", ":btf", "[perf_event]", "pidfd")):
            found.append((entry.name, target))
    return set(found)


@pytest.fixture(autouse=True)
def no_leaked_descriptors():
    before = _kernel_descriptors()
    yield
    if _kernel_descriptors() - before:
        gc.collect()
        assert not _kernel_descriptors() - before
