"""Values of options that would silently mean something else."""

import pytest

import pyperfbpf as pb
from tests.cli.running import run


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "perf.data.svg"], "cannot tell a format"),
        (["-o", "perf.data.JSON"], "cannot tell a format"),
        (["--switch-output", "100M"], "for a size"),
        (["--switch-output", "2G"], "for a size"),
        (["-F", "0.5"], "whole frequency"),
        (["-F", "1.000"], "whole frequency"),
        (["--count-by", "addr/1,000"], "not 1,000"),
    ],
    ids=str,
)
def test_it_is_refused_and_nothing_is_written(options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cause in run("record", *options, "--", "true", status=2).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["x.pprof", "x.svg", "x.Json", "perf.data.gz"])
def test_output_streams_no_perf_data_under_another_formats_name(name):
    with pytest.raises(ValueError, match="promises another format"):
        pb.Profiler("cpu-clock", output=name)
