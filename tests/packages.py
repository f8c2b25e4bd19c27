"""The programs that tests need beyond those that build the project, as tests/packages.txt lists them.

`./dev test` hands its pytest arguments to this module twice. `debian` prints the Debian packages that those
tests need, for `dev` to install. `prepare` then builds perf 6.12 and installs from conda-forge, if they need that.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import peers
from tests.support import ROOT, made_once

TABLE = ROOT / "tests/packages.txt"
_CONDA, _PERF = "conda:", "perf-6.12"


def conda(spec):
    """The folder in which one package from conda-forge is installed, with all that it depends on.

    For example, `conda("python=3.13") / "bin/python"`. The first call installs it, unless `./dev` has.
    """
    return made_once(
        peers.CACHE / "conda" / re.sub(r"[^\w.]+", "-", spec), lambda folder: _create(spec, folder)
    )


def _create(spec, folder):
    micromamba = os.environ.get("MAMBA_EXE") or shutil.which("micromamba")
    if not micromamba:
        pytest.skip(f"{spec} comes from conda-forge: install micromamba, and put it on PATH")
    print(f"dev: installing {spec} from conda-forge", file=sys.stderr)
    folder.rmdir()  # micromamba wants to make the folder itself
    command = [micromamba, "create", "-qy", "-p", folder, "--override-channels", "-c", "conda-forge", spec]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"micromamba could not install {spec}:\n{done.stdout}{done.stderr}")


def table():
    """Each line of the table, as a path and the packages that the tests at or below that path need."""
    lines = (line.partition("#")[0].split() for line in TABLE.read_text().splitlines())
    return [(ROOT / words[0], words[1:]) for words in lines if words]


def needed(arguments):
    """The packages for a run of pytest with these arguments. If they name no path, that is all of them."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for option in ("-k", "-m", "--ignore", "--deselect", "--basetemp", "--rootdir", "--junitxml"):
        parser.add_argument(option)  # their values can look like paths, but choose no tests
    words = [word.partition("::")[0] for word in parser.parse_known_args(arguments)[1]]
    paths = [Path(os.path.normpath(ROOT / word)) for word in words if word and (ROOT / word).exists()]
    return {
        package
        for listed, packages in table()
        if not paths or any(path.is_relative_to(listed) or listed.is_relative_to(path) for path in paths)
        for package in packages
    }


def from_debian(packages):
    names = {name for name in packages if name != _PERF and not name.startswith(_CONDA)}
    return names | set(peers.missing_for_perf() if _PERF in packages else ())


def prepare(packages):
    for name in sorted(packages):
        try:
            if name == _PERF:
                peers.perf()
            elif name.startswith(_CONDA):
                conda(name.removeprefix(_CONDA))
        except pytest.skip.Exception as reason:  # the tests that need it will skip too
            print(f"dev: {reason}", file=sys.stderr)


if __name__ == "__main__":
    step, *arguments = sys.argv[1:]
    if step == "debian":
        print(*sorted(from_debian(needed(arguments))))
    else:
        prepare(needed(arguments))
