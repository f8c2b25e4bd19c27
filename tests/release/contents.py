"""Where the released files are, and what a program sees of a recording, in a form that JSON can hold."""

from pathlib import Path

FILES = Path(__file__).parent / "files"
PAGES = [0x10000000 + 4096 * page for page in range(8)]  # what sources/app.c writes to
BUILD_ID = "0f2de80f2de80f2de80f2de80f2de80f2de80f2d"  # of files/app
STATS = "seen kept filtered gated consumed delivered lost undecided throttled missed".split()  # noqa: SIM905


def contents(recording):
    return {
        "returncode": recording.returncode,
        "stats": {name: getattr(recording.stats, name) for name in STATS},
        "types": {name: str(recording[name].dtype) for name in recording.columns},
        "columns": {name: [_plain(row[name]) for row in recording] for name in recording.columns},
    }


def _plain(value):
    if isinstance(value, tuple):
        return [list(entry) for entry in value]
    return value.hex() if isinstance(value, bytes) else value
