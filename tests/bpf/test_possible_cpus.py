import subprocess
import sys

from tests.support import ROOT


def test_a_per_cpu_map_needs_the_number_of_cpus():
    script = """
import pyperfbpf as pb
from pyperfbpf.bpf.raw import MapType, RawMap
try:
    RawMap(MapType.PERCPU_ARRAY, "counts", 4, 8, 1).lookup(bytes(4))
except pb.Error as error:
    print(error)
"""
    hidden = 'mount -t tmpfs none /sys/devices/system/cpu && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", hidden, "sh", sys.executable, "-c", script]
    assert "/sys/devices/system/cpu/possible" in subprocess.check_output(command, cwd=ROOT, text=True)
