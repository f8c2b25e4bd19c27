"""Rewrites the tables of docs/compatibility.md from the results of every row."""

import re
from collections import Counter, defaultdict

from tests.support import ROOT

PAGE = ROOT / "docs/compatibility.md"

#: A test counts toward the first feature whose pattern its id has.
FEATURES = {
    "Sampling, targets and Stats": r"live/test_(record|profiler|targets|refusals)|tests/perf/",
    "Filters in the kernel, and `set_filter`": r"tests/filters/|test_set_filter",
    "Stacks and names": r"tests/symbols/",
    "Whole stacks": r"live/test_(whole_stacks|real_stacks|rule_tables)",
    "Python frames": r"tests/python/",
    "Labels": r"tests/labels/",
    "Waits, tracepoints, calls and several events": r"tests/sources/|vm/test_hooks",
    "Gates": r"live/test_gate",
    "`count_by`": r"live/test_counting",
    "Watchpoints and signals": r"live/test_watchpoint",
    "`Named` targets": r"live/test_named",
    "`System` and `Cgroup` targets": r"vm/test_system|test_whole_machine",
    "Offline CPUs": r"vm/test_cpus",
    "Users other than root": r"vm/test_privileges",
    "Throttling": r"vm/test_throttling",
    "`cycles`, on an emulated PMU": r"vm/test_cycles",
    "IBS, replayed": r"vm/test_ibs\.py",
    "IBS with `:u`, `:k`, one process, any period": r"vm/test_ibs_driver",
    "PEBS and LBR, replayed": r"vm/test_pebs_lbr",
    "Stacks of precise events, replayed": r"vm/test_precise_stacks",
    "Drivers' refusals and gaps, replayed; lockdown": r"vm/test_pmu_rules",
    "Stacks, Python and labels in a PMU's interrupt": r"vm/test_in_an_nmi",
    "Your own BPF objects": r"tests/(bpf|packaging)/|live/test_program",
    "An object that requires `bpf_cast_to_kern_ctx`": r"against_libbpf_alone",
    "`pyperfbpf.h` on IBS, PEBS and LBR, replayed": r"vm/test_own_programs",
    "Objects from clang 14 and clang 19": r"vm/test_compilers",
    "One clear error below 6.1": r"vm/test_minimum.*one_error",
    "Loading and filtering recordings": r"vm/test_minimum",
    "Other tests": r"",
}


def write_page(results):
    """`results` maps each row's name to what tests/vm/guest/results.py wrote there."""
    tables = {"kernels": _kernels(results), "tests": _tests(results), "features": _features(results)}
    text = PAGE.read_text()
    for name, rows in tables.items():
        pattern = rf"(?s)(<!-- {name} -->\n).*?(<!-- /{name} -->)"
        text = re.sub(pattern, lambda match, rows=rows: f"{match[1]}{_markdown(rows)}{match[2]}", text)
    PAGE.write_text(text)


def _markdown(rows):
    head, *body = rows
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *body))


def _kernels(results):
    yield "row", "kernel", "machine", "tests passed", "failed or skipped"
    for name, row in results.items():
        passed = sum(outcome in ("passed", "refused") for outcome in row["tests"].values())
        yield name, f"`{row['release']}`", row["machine"], str(passed), str(len(row["tests"]) - passed)


def _tests(results):
    outcomes = defaultdict(Counter)
    for name, row in results.items():
        for test, outcome in row["tests"].items():
            feature = next(feature for feature, pattern in FEATURES.items() if re.search(pattern, test))
            outcomes[feature, name][outcome] += 1
    yield "", *results
    for feature in FEATURES:
        if any(outcomes[feature, name] for name in results):
            yield feature, *(_cell(outcomes[feature, name]) for name in results)


def _cell(outcomes):
    if outcomes["failed"] or outcomes["skipped"]:
        return f"**{outcomes['failed'] + outcomes['skipped']} of {outcomes.total()} fail**"
    if outcomes["refused"]:
        return "partly" if outcomes["passed"] else "refused"
    return "yes" if outcomes["passed"] else "-"


def _features(results):
    yield "", *results
    for feature in dict.fromkeys(feature for row in results.values() for feature in row["features"]):
        if feature in ("hardware_events", "ibs"):  # these tell of a guest's PMUs, not of its kernel
            continue
        yield f"`{feature}`", *("yes" if row["features"].get(feature) else "no" for row in results.values())
