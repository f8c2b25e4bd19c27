import pytest

from pyperfbpf.bpf.object import BpfObject
from tests.bpf.objects import image


@pytest.fixture
def bpf():
    with BpfObject(image("kinds")) as loaded:
        yield loaded
