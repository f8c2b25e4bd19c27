"""The workload tour.c, whose page faults are known by address and by CPU."""

from tests.support import workload

BASE, PAGE, PAGES = 0x500000000000, 4096, 20
WHERE = f"addr in {BASE:#x}..{BASE + (1 << 30):#x}"
OPTIONS = {"period": 1, "where": WHERE, "fields": ["addr"]}


def argv(*cpus):
    return [workload("tour.c"), str(PAGES), *map(str, cpus)]


def faults(*cpus):
    """(address, CPU), in order."""
    return [(BASE + page * PAGE, cpus[page // PAGES]) for page in range(PAGES * len(cpus))]


def faults_in(samples):
    return list(zip(samples["addr"].tolist(), samples["cpu"].tolist(), strict=True))
