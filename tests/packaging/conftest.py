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
    """It asks the new repository for the files that are not ignored, since an sdist has no repository of its own."""
    run("git", "init", "-q", cwd=folder)
    others = ("ls-files", "-z", "--others", "--exclude-standard")
    listing = run("git", f"--git-dir={folder}/.git", f"--work-tree={ROOT}", *others, cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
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
def sdist(repository, run_folder):
    [made] = made_once(run_folder / "sdist", lambda folder: build_sdist(repository, folder)).glob("*.tar.gz")
    return made


@pytest.fixture(scope="session")
def wheels(sdist, run_folder):
    """Our wheel, built from our sdist, and the wheels that it needs."""
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]

    def fill(folder):
        def with_dependencies(cache):
            pip("wheel", "-w", cache, sdist, "setuptools>=77")
            shutil.move(*cache.glob("pyperfbpf-*.whl"), folder)

        cache = made_once(CACHE / "wheels" / f"{sys.implementation.cache_tag}-{digest}", with_dependencies)
        if not any(folder.iterdir()):
            pip("wheel", "--no-deps", "--no-index", "--find-links", cache, "-w", folder, sdist)
        shutil.copytree(cache, folder, dirs_exist_ok=True)

    return made_once(run_folder / "wheels", fill)
