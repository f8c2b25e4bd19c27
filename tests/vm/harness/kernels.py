"""A row's kernel, the modules that its guest needs, and the replay PMUs built for it."""

import hashlib
import lzma
import re
import shutil
import tempfile
from pathlib import Path

from tests.vm.harness import debian
from tests.vm.harness.cache import SetupError, cached, run

_PMU = Path(__file__).parent.parent / "pmu"
_MODULES = ("virtio_pci", "9pnet_virtio", "9p")
_BUILD_TOOLS = (
    "make",
    "binutils",
    "dash",
    "bash",
    "coreutils",
    "sed",
    "grep",
    "findutils",
    "diffutils",
    "mawk",
)
_BUILD_ENVIRONMENT = {"PATH": "/usr/bin:/usr/sbin"}


def kernel(row):
    """A folder with `vmlinuz`, `release`, `modules/` (named in load order) and, for replay, `toolchain/`."""
    return cached(f"linux-{row.name}", lambda folder: _fetch(row, folder))


def _fetch(row, folder):
    with debian.archive(row.suites, row.arch) as archive, tempfile.TemporaryDirectory() as unpacked:
        names = set(archive.names("linux-"))
        release = _latest(row, names)
        # From 6.19 the image's package only depends on these two.
        parts = [f"linux-{part}-{release}" for part in ("image", "binary", "modules")]
        archive.unpack([part for part in parts if part in names], Path(unpacked))
        shutil.copy(next(p for p in Path(unpacked).rglob("vmlinuz*") if p.is_file()), folder / "vmlinuz")
        _copy_modules(Path(unpacked), folder / "modules")
        if row.replay:
            packages = [f"linux-headers-{release}", *_BUILD_TOOLS]
            archive.unpack_with_dependencies(packages, folder / "toolchain", row.suites[-1])
            (folder / "toolchain/usr/bin/awk").symlink_to("mawk")
    (folder / "release").write_text(release)


def _latest(row, names):
    generic = re.compile(rf"linux-image-({row.series}\.\d+(-\d+|\+deb\d+)-{row.arch})")
    releases = [match[1] for match in map(generic.fullmatch, names) if match]
    releases = [release for release in releases if not row.replay or f"linux-headers-{release}" in names]
    if not releases:
        raise SetupError(f"Debian has no {row.name} kernel any more in {' or '.join(row.suites)}")
    return max(releases, key=lambda release: [int(number) for number in re.findall(r"\d+", release)])


def _copy_modules(unpacked, folder):
    files = {path.name.split(".")[0].replace("-", "_"): path for path in unpacked.rglob("*.ko*")}
    ordered = {}

    def add(name):
        if name in files and name not in ordered:  # a module that has no file is built in
            image = files[name].read_bytes()
            image = lzma.decompress(image) if files[name].suffix == ".xz" else image
            for dependency in re.search(rb"\0depends=([^\0]*)", image)[1].decode().split(","):
                add(dependency.replace("-", "_"))
            ordered[name] = image

    for name in _MODULES:
        add(name)
    folder.mkdir()
    for position, (name, image) in enumerate(ordered.items()):
        (folder / f"{position:02}-{name}.ko").write_bytes(image)


def replay_module(row):
    """Built inside the kernel's own toolchain, since a newer Debian's kbuild won't run on an older host."""
    root = kernel(row) / "toolchain"
    release = (kernel(row) / "release").read_text()
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_PMU.iterdir()))).hexdigest()[:12]

    def build(folder):
        shutil.copytree(_PMU, root / digest, dirs_exist_ok=True)
        for needed in ("dev", "proc", "tmp"):
            (root / needed).mkdir(exist_ok=True)
        make = ["make", "-C", f"/usr/src/linux-headers-{release}", f"M=/{digest}", "modules"]
        make.append("CONFIG_DEBUG_INFO_BTF_MODULES=")
        enter = 'mount --rbind /dev "$0/dev" && mount --rbind /proc "$0/proc" && exec chroot "$0" "$@"'
        run("unshare", "--map-root-user", "--mount", "sh", "-c", enter, root, *make, env=_BUILD_ENVIRONMENT)
        shutil.copy(root / digest / "replay.ko", folder)
        shutil.rmtree(root / digest)

    return cached(f"replay-{release}-{digest}", build) / "replay.ko"
