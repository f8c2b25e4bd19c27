"""`mapping()` knows a file by one path, in the kernel and on a recording."""

import mmap
import os

import pytest

import pyperfbpf as pb
from tests.faults import PAGE, run_python, touch

pytestmark = [pytest.mark.kernel, pytest.mark.filterwarnings("ignore:no mapping")]

PAGES = 4


def blob(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(PAGES * PAGE))
    return path


def map_file(path):
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def kept(glob, work):
    """How many pages the kernel finds in the mapping, once a recording has agreed."""
    options = {"period": 1, "fields": ["addr"]}
    where = f"addr in mapping('{glob}')"
    with (
        pb.Profiler("page-faults", pb.Thread(), **options) as whole,
        pb.Profiler("page-faults", pb.Thread(), where=where, **options) as filtered,
    ):
        memory = work()
    ours, params = "addr in $memory", {"memory": memory}
    live = len(filtered.recording().where(ours, params))
    try:
        assert len(whole.recording().where(f"{ours} and {where}", params)) == live
    except pb.FilterError as error:
        assert ("no mapping" in str(error), live) == (True, 0)
    assert filtered.stats.undecided == 0
    return live


def touched(memory):
    touch(memory)
    return memory


def in_jail(jail, path):
    root, folder = os.open("/", os.O_PATH), os.getcwd()
    os.chroot(jail)
    try:
        return touched(map_file(path))
    finally:
        os.chdir(root)
        os.chroot(".")
        os.chdir(folder)
        os.close(root)


def test_a_path_starts_at_the_root_of_the_process(tmp_path):
    outside = blob(tmp_path / "data/blob")
    assert kept("/data/blob", lambda: in_jail(tmp_path, "/data/blob")) == PAGES
    assert kept(outside, lambda: in_jail(tmp_path, "/data/blob")) == 0


def test_one_file_is_judged_anew_under_another_root(tmp_path):
    outside = blob(tmp_path / "blob")
    with pb.Profiler("page-faults", pb.Thread(), period=1, where="addr in mapping('/blob')") as profiler:
        touched(map_file(outside))
        in_jail(tmp_path, "/blob")
    assert profiler.stats.kept == PAGES


@pytest.mark.needs("host")
def test_a_path_may_be_a_link_for_us_and_not_for_the_process(tmp_path):
    link, jail = tmp_path / "link", tmp_path / "jail"
    link.symlink_to(blob(tmp_path / "blob"))
    blob(jail / link.relative_to("/"))
    assert kept(link, lambda: touched(map_file(link))) == PAGES
    assert kept(link, lambda: in_jail(jail, link)) == PAGES


@pytest.mark.parametrize(("glob", "pages"), [("zero*", PAGES), ("/dev/zero", PAGES), ("dev*", 0)])
def test_shared_anonymous_memory_is_dev_zero(glob, pages):
    assert kept(glob, lambda: touched(mmap.mmap(-1, PAGES * PAGE))) == pages


@pytest.mark.needs("host")  # guests have no overlayfs
def test_a_file_on_overlayfs_has_its_merged_path(tmp_path):
    script = f"""
        import os
        from pathlib import Path
        from tests.live.test_mapping_paths import blob, map_file
        subprocess.run(["mount", "-t", "tmpfs", "none", {str(tmp_path)!r}], check=True)
        os.chdir({str(tmp_path)!r})
        blob(Path("lower/blob"))
        for name in ("upper", "work", "merged"):
            os.mkdir(name)
        layers = "lowerdir=lower,upperdir=upper,workdir=work"
        subprocess.run(["mount", "-t", "overlay", "none", "-o", layers, "merged"], check=True)
        for glob in (os.path.abspath("merged/blob"), "blob", "/blob"):
            with pb.Profiler("page-faults", period=1, where=f"addr in mapping('{{glob}}')") as profiler:
                touch(map_file("merged/blob"))
            print(profiler.stats.kept)
    """
    assert run_python(script, "unshare", "--mount").split() == [str(PAGES), str(PAGES), "0"]
