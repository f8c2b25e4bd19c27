"""Under every `ulimit -n`, a job gives the right answer or an error that names the limit."""

import subprocess

import pytest

from tests.faults import python_argv
from tests.support import ROOT

pytestmark = [pytest.mark.kernel, pytest.mark.needs("host")]

#: A limit cannot be raised again, so each is tried in a fork. The sweep ends once three in a row were enough.
SWEEP = """
    import os, resource, sys, warnings
    warnings.simplefilter("error")
    os.chdir({folder!r})
    pb.record, pb.features  # These import the package, once for all the forks.
    enough = 0
    for limit in range(8, 4096):
        if not os.fork():
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
            try:
                assert {job}
            except BaseException as error:
                if not isinstance(error, pb.PrivilegeError) or "ulimit -n" not in str(error):
                    print(limit, repr(error)[:300], flush=True)
                os._exit(1)
            os._exit(0)
        enough = 0 if os.wait()[1] else enough + 1
        if enough == 3:
            sys.exit(print("enough"))
"""
JOBS = {
    "streaming": """pb.record("page-faults", pb.Command(["true"]), period=1, where="ip in mapping('libc*')",
        stacks=True, output="x.data").stats.kept""",
    "counting": """"_dl_start" in dict(pb.record("page-faults", pb.Command(["true"]), period=1,
        count_by="stack").top("symbol"))""",
    "a gate": """pb.record("page-faults", pb.Command(["true"]), period=1,
        gate=pb.Gate()).stats.gated""",
    "features": """pb.features()["profiling"]""",
}


@pytest.mark.parametrize("job", JOBS)
def test_every_limit(job, tmp_path):
    script = SWEEP.format(folder=str(tmp_path), job=JOBS[job].replace("\n", ""))
    done = subprocess.run(python_argv(script), cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "enough\n", done.stderr
