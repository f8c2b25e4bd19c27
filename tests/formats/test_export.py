"""What every format shares: the choice by suffix, and files that are whole or absent."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import pyperfbpf as pb
from tests.support import ROOT

SUFFIXES = [".folded", ".pb.gz", ".html", ".parquet"]


@pytest.mark.parametrize("name", ["a.svg", "a", "a.gz", ""])
def test_an_unknown_suffix_lists_the_known(plain, name):
    with pytest.raises(pb.Error, match=r"\.data .*\.html .*\.pb\.gz .*\.folded or \.parquet"):
        plain.save(name)


def test_suffixes_ignore_case_and_links_and_modes_survive(plain, tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "A.HTML").symlink_to("real")
    plain.save(tmp_path / "A.HTML")
    assert (tmp_path / "real").read_text().startswith("<!doctype html>")
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_write_leaves_the_older_file(plain, tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    path.write_text("older")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, limits[1]))
    try:
        with pytest.raises(pb.Error, match=r"cannot write .*File too large. Make room"):
            plain.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (os.listdir(tmp_path), path.read_text()) == ([path.name], "older")


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".data"])
def test_a_read_only_file_is_refused(plain, suffix):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        plain.save(path := Path(folder, f"a{suffix}"))
        path.write_text("older")
        path.chmod(0o444)
        user = os.geteuid()
        os.seteuid(user or 65534)  # root may write anything
        try:
            with pytest.raises(pb.Error, match="it is read-only"):
                plain.save(path)
        finally:
            os.seteuid(user)
        assert (os.listdir(folder), path.read_text()) == ([path.name], "older")


def test_no_folder_or_a_folder(plain, tmp_path):
    with pytest.raises(pb.Error, match="its folder does not exist"):
        plain.save(tmp_path / "none/a.html")
    (tmp_path / "a.html").mkdir()
    with pytest.raises(pb.Error, match="Is a directory"):
        plain.save(tmp_path / "a.html")


def test_what_is_no_name_of_a_file(plain, tmp_path):
    for attempt in (plain.save, pb.load):
        for wrong in (None, "a\0.data"):
            with pytest.raises(pb.Error, match=r"a string or a path|NUL"):
                attempt(wrong)
    plain.save(os.fsencode(tmp_path / "a.data"))
    assert len(pb.load(os.fsencode(tmp_path / "a.data"))) == len(plain)


def test_without_pyarrow(plain, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for attempt in (plain.to_arrow, lambda: plain.save(tmp_path / "a.parquet")):
        with pytest.raises(pb.Error, match=r"pip install 'pyperfbpf\[arrow\]'"):
            attempt()


def test_libraries_load_only_when_they_are_needed():
    code = "import sys, pyperfbpf.cli.record; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "click" in loaded
    assert not {"pyarrow", "google.protobuf", "rich", "pyroute2"} & set(loaded)
