import pytest

from tests.vm.replay import Player, load_module


@pytest.fixture
def replay(tmp_path_factory):
    load_module()
    return Player(tmp_path_factory.mktemp("replay"))
