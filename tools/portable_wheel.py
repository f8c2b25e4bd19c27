"""Makes a wheel that needs no compiler, libbpf or libdw, from one that was built against this machine's libraries.

`python -m tools.portable_wheel WHEEL FOLDER` is the last step of `./dev wheel`. auditwheel copies the libraries
into the wheel and tags it with the oldest glibc that they run on. We add their licences, as Debian has them.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.packages import conda

#: auditwheel needs 0.14.5 or later, and Debian 12 has 0.14.3.
PATCHELF = "patchelf=0.17"

_COMMON_LICENCES = Path("/usr/share/common-licenses")
_NOTICE = """\
The folder pyperfbpf.libs holds these libraries. They are the binaries of {system},
unchanged but for their names and search paths, and are linked dynamically, so that they can be replaced.
On that system, `apt-get source PACKAGE=VERSION` gives the source of each.

"""


def make_portable(wheel, folder):
    """Gives the path of the new wheel, which is in `folder`."""
    with tempfile.TemporaryDirectory() as work:
        path = f"{conda(PATCHELF) / 'bin'}{os.pathsep}{os.environ['PATH']}"
        _run_module("auditwheel", "repair", "-w", work, wheel, env=os.environ | {"PATH": path})
        [repaired] = Path(work).glob("*.whl")
        _run_module("wheel", "unpack", "-d", Path(work, "unpacked"), repaired)
        [root] = Path(work, "unpacked").iterdir()
        _add_licences(root)
        Path(folder).mkdir(parents=True, exist_ok=True)
        _run_module("wheel", "pack", "-d", folder, root)
    return Path(folder, repaired.name)


def _add_licences(root):
    [about] = root.glob("*.dist-info")
    licences = about / "licenses" / "bundled"
    licences.mkdir(parents=True)
    system = re.search(r'PRETTY_NAME="(.*)"', Path("/etc/os-release").read_text())[1]
    notice = _NOTICE.format(system=system)
    for library in sorted((root / "pyperfbpf.libs").iterdir()):
        name = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name)  # auditwheel has put a hash in it
        package = _run("dpkg-query", "-S", f"*/{name}").partition(": ")[0]
        source = _run("dpkg-query", "-Wf", "${source:Package}=${source:Version}", package)
        package = package.partition(":")[0]
        text = Path("/usr/share/doc", package, "copyright").read_bytes()
        (licences / f"{package}.txt").write_bytes(text)
        # Debian's files refer to the well-known licences instead of repeating them.
        for common in _COMMON_LICENCES.iterdir():
            if re.search(re.escape(bytes(common)) + rb"(?![\w-]|\.\d)", text):
                shutil.copy(common, licences / f"{common.name}.txt")
        notice += f"{library.name}  from {source}  see {package}.txt\n"
    (licences / "README.txt").write_text(notice)
    fields = "".join(f"License-File: bundled/{path.name}\n" for path in sorted(licences.iterdir()))
    metadata = (about / "METADATA").read_text("utf-8")
    (about / "METADATA").write_text(metadata.replace("License-File: ", f"{fields}License-File: ", 1), "utf-8")


def _run_module(*arguments, **options):
    _run(sys.executable, "-m", *arguments, **options)


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


if __name__ == "__main__":
    if not shutil.which("dpkg-query"):
        sys.exit(
            "The licences of the bundled libraries come from their Debian packages. Build on Debian or Ubuntu."
        )
    print(make_portable(*sys.argv[1:]))
