"""`./dev sanitize [PYTEST-ARGS]`: the tests, with the whole extension under ASan and UBSan, and then under TSan.

A sanitizer's runtime has to be in the process from its start. Preloading it would put it into every workload too,
so the tests run in an interpreter that is linked with it.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from tests.support import DATA, ROOT

COMPILER = "clang-19"
#: The tests that reach each C file; for TSan, those in which threads do.
RUNS = {
    "address,undefined": ["tests/symbols", "tests/formats", "tests/samples", "tests/bpf", "tests/live"],
    "thread": ["tests/live/test_profiler.py", "tests/live/test_record.py", "tests/live/test_named.py"],
}
#: A sanitizer's malloc makes system calls of its own.
LEFT_OUT = ["--deselect=tests/live/test_gate.py::test_with_makes_no_system_call"]
MAIN = """
#include <Python.h>
#include <dlfcn.h>

void *__interceptor_dlopen(const char *path, int flags);

/* capstone asks for RTLD_DEEPBIND, which the sanitizers refuse. */
void *dlopen(const char *path, int flags) { return __interceptor_dlopen(path, flags & ~RTLD_DEEPBIND); }

/* These are built in, since some tests start children with an environment of their own. */
const char *__asan_default_options(void) { return OPTIONS; }
const char *__ubsan_default_options(void) { return OPTIONS; }
const char *__tsan_default_options(void) { return OPTIONS; }

int main(int argc, char **argv) { return Py_BytesMain(argc, argv); }
"""


def build_interpreter(flags, path):
    config = sysconfig.get_config_vars()
    library = [f"-L{config['LIBDIR']}", f"-Wl,-rpath,{config['LIBDIR']}", f"-lpython{config['LDVERSION']}"]
    # An interceptor of exceptions needs the C++ library from the start, and pyarrow brings it too late.
    command = [COMPILER, *flags, f"-I{config['INCLUDEPY']}", "-xc", "-", "-o", path, *library, "-lstdc++"]
    subprocess.run(command, input=MAIN, text=True, check=True)


def run(sanitizer, arguments, folder):
    flags = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-g", "-fno-omit-frame-pointer"]
    checkout, reports = folder / "checkout", folder / "reports"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*", "build", "*.so"))
    reports.mkdir(mode=0o1777)
    building = {"CC": COMPILER, "LDSHARED": f"{COMPILER} -shared", "CFLAGS": shlex.join(["-O1", *flags])}
    build = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
    subprocess.run(build, cwd=checkout, env=os.environ | building, check=True)
    python = Path(sys.executable).with_name("python-sanitized")  # so that it finds the same packages
    # Reports go to files, so that one from a child whose failure a test expects is not overlooked.
    options = f"log_path={reports}/report:detect_leaks=0:allocator_may_return_null=1:die_after_fork=0"
    build_interpreter([*flags, f'-DOPTIONS="{options}"'], python)
    environment = {"PYTHONMALLOC": "malloc", "PYTHONPATH": str(checkout), "PYPERFBPF_TEST_DATA": str(DATA)}
    try:
        check = f"import pyperfbpf._native as n; assert n.__file__.startswith({str(checkout)!r})"
        subprocess.run([python, "-c", check], cwd=folder, env=os.environ | environment, check=True)
        status = subprocess.call(
            [python, "-m", "pytest", *LEFT_OUT, *arguments], cwd=checkout, env=os.environ | environment
        )
    finally:
        python.unlink()
    found = [path.read_text() for path in reports.iterdir()]
    print(
        *found,
        f"sanitize: {sanitizer}: pytest ended with {status}, and there are {len(found)} reports",
        sep="\n",
    )
    return not status and not found


if __name__ == "__main__":
    outcomes = []
    for sanitizer, tests in RUNS.items():
        with tempfile.TemporaryDirectory(prefix="pyperfbpf-sanitize-") as folder:
            outcomes.append(run(sanitizer, sys.argv[1:] or tests, Path(folder)))
    sys.exit(not all(outcomes))
