import pytest

import dumpline
from dumpline.capture.origins import RESTART_COUNTS
from tests.attempts.jobs import KINDS
from tests.workers.conftest import cluster, redis

__all__ = ["cluster", "redis"]


@pytest.fixture(autouse=True)
def _no_launcher(monkeypatch):
    for name in (*RESTART_COUNTS, "SLURM_JOB_ID", "RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def analyze(tmp_path, store):
    def analyze(path=tmp_path / "dump", store=store, **options):
        return dumpline.analyze(path, store=store, concurrency=1, **options)

    return analyze


@pytest.fixture(params=KINDS)
def job(request, tmp_path):
    job = KINDS[request.param](tmp_path / "dump")
    yield job
    job.stop()
