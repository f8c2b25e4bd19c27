import subprocess

import pytest

from tests.support import ROOT


@pytest.mark.kernel
@pytest.mark.needs("host")
@pytest.mark.parametrize("sanitizer", ["thread", "address,undefined"])
def test_the_drain_is_clean_under_sanitizers(tmp_path, sanitizer):
    sources = [ROOT / "tests/perf/drain_stress.c", ROOT / "csrc/drain.c"]
    flags = [
        "-O1",
        "-g",
        "-Wall",
        "-Wextra",
        "-Werror",
        f"-fsanitize={sanitizer}",
        "-fno-sanitize-recover=all",
    ]
    subprocess.run(
        ["gcc", *flags, "-pthread", f"-I{ROOT}/csrc", *sources, "-o", tmp_path / "stress"], check=True
    )
    # The sanitizers' fixed layout does not survive every kernel's address randomisation.
    done = subprocess.run(["setarch", "-R", tmp_path / "stress"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    faults, samples, lost = map(int, done.stdout.split())
    assert faults == samples + lost >= 9000
    assert samples
