import pytest

from tests.symbols.places import record, record_with_perf, reloaded


@pytest.fixture(params=[pytest.param("live", marks=pytest.mark.kernel), "saved", "perf"])
def recorder(request, tmp_path):
    """Each way that samples reach a Recording."""
    return {
        "live": record,
        "saved": lambda *argv, **options: reloaded(record(*argv, **options), tmp_path),
        "perf": lambda *argv, **options: record_with_perf(tmp_path / "perf.data", *argv, **options),
    }[request.param]
