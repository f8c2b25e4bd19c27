"""Real builds and installs. The package index is reached once for our dependencies, which are then kept."""

import hashlib
import shutil
import sys

import pytest

from tests.packaging.tools import build_sdist, pip, run
from tests.support import CACHE, ROOT, made_once


@pytest.fixture(scope="session")
def repository(run_folder):
    """The working tree as a git repository of its own, without anything that was built."""
    return made_once(run_folder / "repository", _commit_working_tree)


def _commit_working_tree(folder):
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


@pytest.fixture(scope="session")
def wheels(repository, run_folder, tmp_path_factory):
    """Our wheel, built from our sdist, and the wheels that it needs."""
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]

    def fill(folder):
        sdist = build_sdist(repository, tmp_path_factory.mktemp("sdist"))

        def with_dependencies(cache):
            pip("wheel", "-w", cache, sdist, "setuptools>=77")
            shutil.move(*cache.glob("pyperfbpf-*.whl"), folder)

        cache = made_once(CACHE / "wheels" / f"{sys.implementation.cache_tag}-{digest}", with_dependencies)
        if not any(folder.iterdir()):
            pip("wheel", "--no-deps", "--no-index", "--find-links", cache, "-w", folder, sdist)
        shutil.copytree(cache, folder, dirs_exist_ok=True)

    return made_once(run_folder / "wheels", fill)
