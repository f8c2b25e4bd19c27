"""An application that sets labels and is not profiled. It prints what that took, and whether numpy came too."""

import sys
import time

began = time.perf_counter()
import pyperfbpf as pb  # noqa: E402

with pb.label(route="/cart"):
    pass
print(time.perf_counter() - began, "numpy" in sys.modules)
