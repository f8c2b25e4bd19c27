"""What every test shares: the `needs` mark; skips fail in CI, and so does a leaked descriptor anywhere."""

import gc
import os
import signal

import pytest

from pyperfbpf.errors import UnsupportedError
from tests.expected import expected


def _unmet(item, *, refused):
    """The features that the test needs and this kernel is expected to lack."""
    marks = [mark for mark in item.iter_markers("needs") if mark.kwargs.get("refused", False) == refused]
    features = [feature for mark in marks for feature in mark.args]
    if not refused and item.get_closest_marker("kernel") and not item.get_closest_marker("any_kernel"):
        features.append("profiling")
    return [feature for feature in features if not expected(feature)]


def pytest_configure():
    # A shell's `&` ignores SIGINT, which the children that we interrupt would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--ignore-needs", action="store_true", help="keep the tests that are for other kernels")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--ignore-needs"):
        config.hook.pytest_deselected(items=[item for item in items if _unmet(item, refused=False)])
        items[:] = [item for item in items if not _unmet(item, refused=False)]
    # The replay PMUs cannot be unloaded, and other tests expect a machine without them.
    items.sort(key=lambda item: "replay" in item.fixturenames)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    if not _unmet(pyfuncitem, refused=True):
        return (yield)
    with pytest.raises(UnsupportedError, match=r"Linux \d+\.\d+|x86-64|arm64"):  # what is in the way
        yield
    pyfuncitem.user_properties.append(("refused", True))
    return True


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
