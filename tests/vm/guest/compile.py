"""A guest's gcc and clang: hands the job to the host, with the files that only the guest has."""

import marshal
import os
import sys
import time


def private_files(arguments):
    """Inputs that the host lacks, with the headers beside them; and None for the output."""
    files = {}
    for previous, word in zip(["", *arguments], arguments, strict=False):
        if previous == "-o" and word not in ("-", os.devnull):
            files[word] = None
        elif os.path.isfile(word) and os.path.abspath(word).startswith(("/var/tmp/", "/run/")):
            folder = os.path.dirname(word)
            headers = [
                os.path.join(folder, name) for name in os.listdir(folder or ".") if name.endswith(".h")
            ]
            for path in (word, *headers):
                with open(path, "rb") as file:
                    files[path] = file.read()
    return files


def main(tool, *arguments):
    job = f"/run/host/{os.getpid()}-{time.monotonic_ns()}"
    request = {
        "tool": tool,
        "arguments": list(arguments),
        "cwd": os.getcwd(),
        "files": private_files(arguments),
        "stdin": sys.stdin.buffer.read() if "-" in arguments else b"",
    }
    with open(job, "wb") as file:
        file.write(marshal.dumps(request))
    os.rename(job, f"{job}.request")
    while not os.path.exists(f"{job}.reply"):
        time.sleep(0.05)
    with open(f"{job}.reply", "rb") as file:
        reply = marshal.loads(file.read())
    os.unlink(f"{job}.reply")
    for path, content in reply["files"].items():
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o755), "wb") as file:
            file.write(content)
    sys.stdout.buffer.write(reply["stdout"])
    sys.stderr.buffer.write(reply["stderr"])
    return reply["status"]


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
