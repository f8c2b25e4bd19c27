import os
import shutil
import subprocess
import sys


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def pip(*arguments):
    # As variables, the settings also reach the pip that fills a build's own environment.
    settings = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_CACHE_DIR": "1", "PIP_COMPILE": "0"}
    return run(sys.executable, "-m", "pip", *arguments, env=os.environ | settings)


def build_sdist(project, folder):
    copy = shutil.copytree(project, folder / "project", ignore=shutil.ignore_patterns(".git"))
    run(sys.executable, "-c", "from setuptools import build_meta; build_meta.build_sdist('..')", cwd=copy)
    [sdist] = folder.glob("*.tar.gz")
    return sdist


class Venv:
    """A clean virtual environment, whose programs run outside the checkout with nothing else on PATH."""

    def __init__(self, folder, wheels):
        self.folder, self.wheels = folder, wheels
        run(sys.executable, "-m", "venv", "--without-pip", folder)

    def install(self, *requirements):
        offline = ("--no-index", "--find-links", self.wheels)
        pip("--python", self.folder / "bin/python", "install", *offline, *requirements)
        return self

    def run(self, *command, compilers=False):
        path = [str(self.folder / "bin"), *([os.environ["PATH"]] if compilers else [])]
        return run(*command, cwd=self.folder, env={"PATH": os.pathsep.join(path)})
