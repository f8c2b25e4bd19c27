"""Real builds and installs. Only `wheels` reaches the package index, for our dependencies."""

import shutil

import pytest

from tests.packaging.tools import build_sdist, pip, run
from tests.support import ROOT


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The working tree as a git repository of its own, without anything that was built."""
    folder = tmp_path_factory.mktemp("repository")
    listing = run(
        "git", "-c", f"safe.directory={ROOT}", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT
    )
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "commit",
        "-qm",
        "test",
        cwd=folder,
    )
    return folder


@pytest.fixture(scope="session")
def wheels(repository, tmp_path_factory):
    """Our wheel, built from our sdist, and the wheels that it needs."""
    folder = tmp_path_factory.mktemp("wheels")
    pip("wheel", "-w", folder, build_sdist(repository, tmp_path_factory.mktemp("sdist")), "setuptools>=77")
    return folder
