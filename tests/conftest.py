"""What every test shares.

The mark `needs` chooses tests by what the kernel can do, and `alone` keeps other tests from running meanwhile.
A skipped test fails in CI, and a test that leaks a descriptor fails anywhere.
"""

import compileall
import fcntl
import gc
import os
import signal
import sys
from pathlib import Path

import pytest

from pyperfbpf.errors import UnsupportedError
from tests.expected import expected
from tests.support import ROOT, mount_tracefs

# numpy would start a thread for each CPU in each of them, and we do no linear algebra.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _unmet(item, *, refused):
    """The features that the test needs and this kernel is expected to lack."""
    marks = [mark for mark in item.iter_markers("needs") if mark.kwargs.get("refused", False) == refused]
    features = [feature for mark in marks for feature in mark.args]
    if not refused and item.get_closest_marker("kernel") and not item.get_closest_marker("any_kernel"):
        features.append("profiling")
    return [feature for feature in features if not expected(feature)]


def pytest_configure(config):
    config.addinivalue_line("markers", "alone: no other test runs at the same time as this one")
    config.addinivalue_line("markers", "locks_down: it locks its guest's kernel down, and so runs last")
    # A shell's `&` ignores SIGINT, which the children that we interrupt would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The tests start hundreds of Pythons. Those must not compile the package each time, nor be the ones to
    # store its bytecode: under a test's limit on file sizes, Python would store half a file.
    if expected("host") and not hasattr(config, "workerinput"):
        compileall.compile_dir(ROOT / "pyperfbpf", quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the test modules' bytecode for the next run, for other workers, and for guests."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, False
    try:
        return (yield)
    finally:
        sys.dont_write_bytecode = before
        gc.freeze()  # what has been imported stays, so the collector need not go over it again and again


def pytest_addoption(parser):
    parser.addoption("--ignore-needs", action="store_true", help="keep the tests that are for other kernels")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--ignore-needs"):
        config.hook.pytest_deselected(items=[item for item in items if _unmet(item, refused=False)])
        items[:] = [item for item in items if not _unmet(item, refused=False)]
    items.sort(key=_position)


def _position(item):
    return (
        # Nothing can be profiled afterwards.
        item.get_closest_marker("locks_down") is not None,
        # The replay PMUs cannot be unloaded, and other tests expect a machine without them.
        "replay" in item.fixturenames,
        # At the end, the other workers have the least to lose by waiting.
        item.get_closest_marker("alone") is not None,
        # Real builds take longest, so they start first.
        "repository" not in item.fixturenames,
    )


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Many tests mostly wait, so it takes more workers than CPUs to keep the CPUs busy."""
    return min(len(os.sched_getaffinity(0)) + 2, 16)


@pytest.hookimpl(wrapper=True, tryfirst=True)  # first, so that waiting does not count toward the timeout
def pytest_runtest_protocol(item):
    """Workers hold one lock together while they run tests. A test marked `alone` holds it by itself."""
    if not hasattr(item.config, "workerinput"):
        return (yield)
    door, room = 0, 1  # two bytes of the file; whoever waits for the room keeps newcomers at the door
    with open(Path(item.config.option.basetemp).with_name("workers.lock"), "a+") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX, 1, door)
        fcntl.lockf(lock, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH, 1, room)
        fcntl.lockf(lock, fcntl.LOCK_UN, 1, door)
        return (yield)


@pytest.fixture(scope="session")
def run_folder(request, tmp_path_factory):
    """A temporary folder that all the workers of this run share. Fill parts of it with `made_once`."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if hasattr(request.config, "workerinput") else own


@pytest.fixture(scope="session")
def tracefs():
    mount_tracefs()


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
        kinds = ("bpf-", "bpf_link", ":btf", "[perf_event]", "pidfd")
        if not target.startswith("/") and any(kind in target for kind in kinds):
            found.append((entry.name, target))
    return set(found)


@pytest.fixture(autouse=True)
def no_leaked_descriptors():
    before = _kernel_descriptors()
    yield
    if _kernel_descriptors() - before:
        gc.collect()
        assert not _kernel_descriptors() - before
