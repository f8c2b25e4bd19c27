"""Debian's packages of any suite and architecture, unpacked and never installed."""

import contextlib
import tempfile
from pathlib import Path

from tests.vm.harness.cache import run

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


@contextlib.contextmanager
def archive(suites, arch):
    with tempfile.TemporaryDirectory(prefix="pyperfbpf-apt-") as state:
        yield Archive(Path(state), suites, arch)


class Archive:
    """apt with a state of its own, in which nothing is installed."""

    def __init__(self, state, suites, arch):
        self._state = state
        for folder in ("lists/partial", "archives/partial", "empty"):
            (state / folder).mkdir(parents=True)
        (state / "sources.list").write_text("".join(map(_source, suites)))
        settings = {
            "Dir::Etc::sourcelist": state / "sources.list",
            "Dir::Etc::sourceparts": state / "empty",
            "Dir::Etc::preferencesparts": state / "empty",
            "Dir::State::lists": state / "lists",
            "Dir::State::status": "/dev/null",
            "Dir::Cache": state,
            "Dir::Cache::pkgcache": "pkgcache.bin",
            "APT::Architecture": arch,
            "APT::Architectures": arch,
            "APT::Install-Recommends": "false",
            "Acquire::Retries": 3,
            "Debug::NoLocking": "true",
        }
        self._options = [f"-o{name}={value}" for name, value in settings.items()]
        self._get("update", "--error-on=any")

    def _get(self, *arguments):
        return run("apt-get", "-qq", *self._options, *arguments, cwd=self._state / "archives")

    def names(self, prefix):
        return run("apt-cache", *self._options, "pkgnames", prefix).split()

    def unpack(self, packages, root):
        self._get("download", *packages)
        self._extract(root)

    def unpack_with_dependencies(self, packages, root, suite):
        """Enough of a system to run `packages` in, with `suite`'s versions wherever it has any."""
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / "usr" / name).mkdir(parents=True)
            (root / name).symlink_to(f"usr/{name}")
        preference = ["-t", suite] if suite.endswith("-backports") else []
        self._get("install", "--download-only", *preference, *packages)
        self._extract(root)

    def _extract(self, root):
        for deb in (self._state / "archives").glob("*.deb"):
            # A kernel's headers may depend on its image, which is large and no use to a compiler.
            if not (deb.name.startswith("linux-image") and (root / "bin").is_symlink()):
                script = (
                    'set -o pipefail; dpkg-deb --fsys-tarfile "$0" | tar -xC "$1" --keep-directory-symlink'
                )
                run("bash", "-c", script, deb, root)
            deb.unlink()


def _source(suite):
    area = "debian-security" if suite.endswith("-security") else "debian"
    return f"deb [signed-by={_KEYRING} check-valid-until=no] http://deb.debian.org/{area} {suite} main\n"
