"""Makes tests/release/files. It was run once, and is kept to show how. Do not make the files again with later code.

Run it as root on x86-64, with the Python of a built checkout of the release:

    RELEASE/.venv-cpython-311/bin/python tests/release/make_files.py

It works in mount and UTS namespaces of its own, so that no path or name of the machine gets into the files.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
from contents import BUILD_ID, FILES, PAGES, STATS, contents

import pyperfbpf as pb
from pyperfbpf.build import compile_bpf
from pyperfbpf.fields.data_src import VALUES
from pyperfbpf.fields.store import BRANCH, EventInfo, Machine, Ragged, Store
from pyperfbpf.fields.table import fields_of
from pyperfbpf.symbols.history import History

RELEASE = Path(pb.__file__).parent.parent
WHERE = f"addr in {PAGES[0]:#x}..{PAGES[-1] + 4096:#x}"
FILTERS = [
    "20 < weight <= 80, !(cpu == 3) && pid != 5 || not user",
    "time in {1, 2, 8..12} and time not in 9..10 or time >= 0xf  # a comment",
    "(time * 3 + 1 - time / 2) % 4 == (time << 2 >> 1 & 0b11 | 1 ^ 1)",
    "log2(addr * 1KiB) < log2(1GiB / 2MiB * 1_00) and signed(time - 12) < -1",
]
X86_FILTERS = [
    "raw.u8(4) & 1 or raw.u16(6) & raw.u32(8) & raw.u64(12) & 2",
    "branch.from has 0x1002..0x1008 and branch.to has {0x2003, 0x2009}",
    "event == 'ibs_op//'",
]


def run(*command, status=0):
    assert subprocess.run(command).returncode == status, command


def compile_sources():
    for source in (FILES.parent / "sources").iterdir():
        shutil.copy(source, ".")
    layout = f"-Wl,--build-id=0x{BUILD_ID},--section-start=.pages={PAGES[0]:#x},-z,noseparate-code"
    run("gcc", "-O0", "-g", "-static", "-nostdlib", layout, "app.c", "-o", "app")
    compile_bpf("user.bpf.c", flags=[f"-fdebug-prefix-map={RELEASE}=/usr/src/pyperfbpf"])


def record(**options):
    return pb.record("page-faults", pb.Command(["/opt/app"]), period=1, where=WHERE, **options)


def write_recordings():
    record(fields=["addr"], stacks=True).save("stacks.data")
    record(fields=["addr"], stacks="dwarf", output="dwarf.data")
    record(fields=["addr", "mem.u8(addr - 4096)", "60 / (addr >> 12 & 3)"]).save("missing.data")
    record(fields=["addr", "comm", "uid", "user", "reg.ip", "addr >> 12"], output="extra.data")

    # The release samples one event at a time, but it saves several that it has loaded.
    events = ["-e", "page-faults/period=1,call-graph=fp/u", "-e", "minor-faults/period=2/u"]
    run("perf", "record", "-qNd", "-k", "mono", *events, "-o", "perfs", "/opt/app", status=3)
    pb.load("perfs").where(WHERE).save("events.data")

    options = ["-e", "page-faults", "-c", "1", "-d", "-g", "--where", WHERE, "--switch-output", "150ms"]
    run(sys.executable, "-m", "pyperfbpf", "record", *options, "-o", "part.data", "/opt/app", status=3)
    for number, part in enumerate(sorted(Path().glob("part.*.data")), 1):
        part.rename(f"rotated-{number}.data")

    # This one ends in the middle of the sixth sample.
    whole = Path("extra.data").read_bytes()
    Path("cut.data").write_bytes(whole[: whole.index(PAGES[5].to_bytes(8, "little"))])


def write_every_field(arch):
    """No event gives every field, so these values are made up, and handed to the release's writer."""
    count, random = 16, np.random.default_rng(1)
    table = [field for field in fields_of(arch).values() if arch == "x86_64" or not field.ibs]
    stored = [field for field in table if field.numeric and field.stored == (field.name,)]
    arrays = {field.name: random.integers(1, 100, count).astype(field.dtype) for field in stored}
    arrays["time"] = np.arange(count, dtype=np.uint64)
    arrays["data_src"] = random.integers(0, 1 << 46, count, np.uint64)
    columns, events = list(arrays), [EventInfo("cycles", b"")]
    arrays["misc"] = np.full(count, 2, np.uint16)  # user mode
    if arch == "x86_64":
        columns += ["raw", "branches", "event"]
        events = [EventInfo(f"ibs_{pmu}//", b"", ibs=pmu) for pmu in ("op", "fetch")]
        raw = b"".join((0xBFF).to_bytes(4, "little") + random.bytes(64) for _ in range(count))
        branches = np.array([(0x1000 + n, 0x2000 + n, 1 | 5 << 4) for n in range(count)], BRANCH)
        arrays["raw"] = Ragged(np.frombuffer(raw, np.uint8), np.arange(count) * 68, np.full(count, 68))
        arrays["branches"] = Ragged(branches, np.arange(count), np.full(count, 1))
        arrays["event"] = np.arange(count, dtype=np.uint16) % 2
    machine = Machine(arch, host="example", cpuid="AuthenticAMD,25,17,1" if arch == "x86_64" else None)
    stats = pb.Stats(**{name: count * (name in ("seen", "kept", "delivered")) for name in STATS})
    store = Store(count, arrays, tuple(events), machine)
    pb.Recording(store, columns, History(machine), stats=stats).save(f"{arch}.data")

    recording = pb.load(f"{arch}.data")
    names = [name for field in table if field.numeric for name in (field.name, *field.aliases)]
    names = [name for name in names if name != "raw.size" or arch == "x86_64"]
    filters = [f"{field} == {constant}" for field in VALUES for constant in VALUES[field]]
    filters += FILTERS + X86_FILTERS * (arch == "x86_64")
    expected = {
        "fields": {name: (str(recording[name].dtype), recording[name].tolist()) for name in names},
        "filters": {text: recording.where(text)["time"].tolist() for text in filters},
    }
    (FILES / f"{arch}-names.json").write_text(json.dumps(expected) + "\n")


def main():
    run("git", "-C", RELEASE, "diff", "--quiet", "0f2de80")
    socket.sethostname("example")
    run("mount", "-t", "tmpfs", "none", "/opt")
    os.chdir("/opt")
    compile_sources()
    write_recordings()
    write_every_field("x86_64")
    write_every_field("aarch64")
    for path in Path().glob("*.data"):
        expected = contents(pb.load(path))
        (FILES / path).with_suffix(".json").write_text(json.dumps(expected) + "\n")
    for path in ["app", "user.bpf.o", *Path().glob("*.data")]:
        shutil.copyfile(path, FILES / path)


if __name__ == "__main__":
    if sys.argv[1:] != ["inside"]:
        os.execvp("unshare", ["unshare", "--mount", "--uts", sys.executable, "-B", __file__, "inside"])
    main()
