"""Compiles for a guest, which would take a hundred times as long itself. See tests/vm/guest/compile.py."""

import marshal
import os
import subprocess
import tempfile
from pathlib import Path

TOOLS = ("cc", "gcc", "g++", "clang", "clang-14", "clang-19", "llvm-strip")


def serve(exchange, sysroot):
    """Answers the requests that are waiting. `sysroot` is an arm64 guest's, and otherwise None."""
    for request in exchange.glob("*.request"):
        reply = _compile(sysroot, **marshal.loads(request.read_bytes()))
        request.write_bytes(marshal.dumps(reply))
        request.rename(request.with_suffix(".reply"))


def _compile(sysroot, tool, arguments, cwd, files, stdin):
    with tempfile.TemporaryDirectory(prefix="pyperfbpf-cc-") as mirror:
        # The guest's own files, and its output, stand under `mirror` at their paths in the guest.
        paths = {name: Path(mirror + os.path.normpath(os.path.join(cwd, name))) for name in files}
        for name, content in files.items():
            paths[name].parent.mkdir(parents=True, exist_ok=True)
            if content is not None:
                paths[name].write_bytes(content)
        argv = _command(tool, sysroot, mirror) + [str(paths.get(word, word)) for word in arguments]
        if sysroot:
            argv = [word.replace("/usr/include", f"{sysroot}/usr/include") for word in argv]
        done = subprocess.run(
            argv, input=stdin, capture_output=True, cwd=cwd if os.path.isdir(cwd) else mirror
        )
        written = {name: path.read_bytes() for name, path in paths.items() if path.is_file()}
        return {
            "status": done.returncode,
            "stdout": done.stdout,
            "stderr": done.stderr.replace(os.fsencode(mirror), b""),
            "files": {name: content for name, content in written.items() if content != files[name]},
        }


def _command(tool, sysroot, mirror):
    assert tool in TOOLS
    if tool == "llvm-strip":
        return [tool]
    if tool.startswith("clang"):  # no prefix map: clang would not find the lines that it copies into BTF
        return [tool, "--target=aarch64-linux-gnu"] if sysroot else [tool]
    cross = f"aarch64-linux-gnu-{'g++' if tool == 'g++' else 'gcc'}"
    return [cross if sysroot else tool, f"-ffile-prefix-map={mirror}="]
