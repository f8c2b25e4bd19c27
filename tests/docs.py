"""The examples in the manual. `python -m tests.docs PAGE` runs a page's, in order, in the current folder."""

import re
import subprocess
import sys
from pathlib import Path

from pyperfbpf.build import compile_bpf


def blocks(page, *languages):
    found = re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", Path(page).read_text())
    return [(language, code) for language, code in found if language in languages]


def run(page):
    namespace = {"__name__": "__main__"}
    for number, (language, code) in enumerate(blocks(page, "python", "sh", "c")):
        if language == "python":
            exec(compile(code, f"{page}, block {number}", "exec"), namespace)
        elif language == "sh":
            subprocess.run(["sh", "-ec", code], check=True)
        else:
            Path("example.bpf.c").write_text(code)
            compile_bpf("example.bpf.c", "example.bpf.o")


if __name__ == "__main__":
    run(sys.argv[1])
