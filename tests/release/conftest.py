"""These tests hold what release 0f2de80 promised. Add to them, but do not change one to make it pass.

They use the public API alone, and they allow additions: new names, optional arguments, flags and JSON keys.
"""

import pytest

from tests.release.contents import BUILD_ID, FILES


@pytest.fixture
def app_names(tmp_path, monkeypatch):
    """Lets the sampled program be found by its build id, as on any machine but the one that recorded it."""
    copy = tmp_path / "debug/.build-id" / BUILD_ID[:2] / BUILD_ID[2:]
    copy.parent.mkdir(parents=True)
    copy.write_bytes((FILES / "app").read_bytes())
    monkeypatch.setenv("PYPERFBPF_DEBUG_PATH", str(tmp_path / "debug"))
