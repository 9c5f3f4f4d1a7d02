import pytest

from tests.diagnosis.training import WAYS


@pytest.fixture(params=WAYS.values(), ids=WAYS)
def way(request):
    """How much of each step is dumped."""
    return request.param


@pytest.fixture
def dump(tmp_path):
    return tmp_path / "dump"
