import pytest

from tests.ascend.writer import Device
from tests.formats.conftest import analyze, rank, root
from tests.workers.conftest import cluster, redis

__all__ = ["analyze", "cluster", "rank", "redis", "root"]


@pytest.fixture
def device(rank):
    return Device(rank.folder)
