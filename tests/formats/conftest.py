import pytest

from tests.formats import callers


@pytest.fixture(scope="session")
def plain():
    return callers.record(stacks=True, fields=["addr"])


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    program = callers.hostile_program(tmp_path_factory.mktemp("hostile"))
    return callers.record(program, stacks=True, where=callers.WHERE + " # </script> $style")


@pytest.fixture(scope="session")
def counted_stacks():
    return callers.record(count_by=["stack"])


@pytest.fixture(scope="session")
def counted_keys():
    return callers.record(count_by=["addr / 4096 % 4", "user"])


@pytest.fixture(scope="session")
def nothing():
    return callers.record(stacks=True, fields=["addr"], where="addr == 1")
