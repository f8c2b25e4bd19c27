"""The latest results of each row in this checkout, which several runs can add up to."""

import json

from tests.support import ROOT

FOLDER = ROOT / ".cache/matrix"
_GOOD = ("passed", "refused")


def read(row):
    path = FOLDER / f"{row}.json"
    return json.loads(path.read_text()) if path.exists() else {"tests": {}}


def passed(row):
    return {test: outcome for test, outcome in read(row)["tests"].items() if outcome in _GOOD}


def is_complete(row):
    """Whether all of the row's tests have had their turn, whatever came of it."""
    results = read(row)
    return (
        results.get("whole", False) and "features" in results and "not run" not in results["tests"].values()
    )


def forget(row):
    (FOLDER / f"{row}.json").unlink(missing_ok=True)


def add(row, lines, *, whole):
    """Takes in what tests/vm/guest/results.py wrote. `whole` says that the run set out to do every test."""
    results = {"tests": {}}
    for line in lines.split("\n")[:-1]:  # a guest may have been ended in the middle of its last line
        news = json.loads(line)
        results["tests"] |= news.pop("tests", {})
        results |= news
    if "release" not in results:
        return
    earlier = read(row)
    if whole and not results.pop("broken", False):
        results["whole"] = True
    else:
        results["tests"] = earlier["tests"] | results["tests"]
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / f"{row}.json").write_text(json.dumps(earlier | results))
