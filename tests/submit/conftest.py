from tests.workers.conftest import cluster, dump, redis

__all__ = ["cluster", "dump", "redis"]
