import pytest

from tests.cluster import Cluster
from tests.servers import RedisServer
from tests.workers.rig import write_dump


@pytest.fixture
def dump(tmp_path):
    return write_dump(tmp_path / "dumps" / "job")


@pytest.fixture
def redis(tmp_path):
    """The test's own, so that it can be stopped."""
    with RedisServer(tmp_path / "redis", aof=True, options=["--appendfsync", "always"]) as server:
        yield server


@pytest.fixture
def cluster(tmp_path, redis):
    """Its leases outlast any test, so a job that comes back does so by another way."""
    settings = {"source_roots": tmp_path / "dumps", "lease": 600}
    with Cluster(tmp_path, broker=redis.url, store=str(tmp_path / "store"), **settings) as running:
        yield running
