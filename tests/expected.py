"""What each kernel is expected to do. pyperfbpf probes; the tests know, so a feature that breaks fails.

    @pytest.mark.needs("kfunc")                       deselected where the feature is not expected
    @pytest.mark.needs("watch_value", refused=True)   there, it must raise UnsupportedError instead
    if expected("kfunc"): ...

A test marked `kernel` needs "profiling" unless it is also marked `any_kernel`.
"""

import os
import re

VERSION = tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2])
X86 = os.uname().machine == "x86_64"
GUEST = "PYPERFBPF_GUEST" in os.environ

FEATURES = {
    "profiling": VERSION >= (6, 1),
    "too_old": VERSION < (6, 1),
    # bpf_cast_to_kern_ctx
    "kfunc": VERSION >= (6, 2),
    # IBS events of one task
    "ibs_per_task": VERSION >= (6, 2),
    # the kernel fills in the sample before it runs the program
    "prepared_sample": VERSION >= (6, 3),
    # a rejected sample sends no SIGTRAP or SIGIO, and does not count toward REFRESH
    "quiet_rejection": VERSION >= (6, 10),
    # an inherited event may have PERF_SAMPLE_READ
    "inherited_sample_read": VERSION >= (6, 12),
    # a watchpoint traps after the store
    "watch_value": X86,
    "x86_64": X86,
    "arm64": not X86,
    # the test may use, and reconfigure, the whole machine
    "guest": GUEST,
    # the test needs real speed, or tools that guests lack
    "host": not GUEST,
    "replay_pmu": GUEST and "PYPERFBPF_REPLAY" in os.environ,
}


def expected(feature):
    return FEATURES[feature]
