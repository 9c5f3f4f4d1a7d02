import shutil

import pytest

import dumpline
from dumpline.api.stores import open_store
from tests.stages.world import Connection
from tests.tiles.conftest import tiny_tiles  # noqa: F401
from tests.watchpoints.job import WATCHPOINTS, write_job, write_watchpoints


@pytest.fixture(params=["folder", "redis", "s3"])
def url(request, tmp_path):
    return str(tmp_path / "store") if request.param == "folder" else request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(scope="session")
def uploaded(tmp_path_factory):
    """Gives a store the run `job`, which has every kind of object but graphs. Its dump was uploaded, and is gone."""
    folder = tmp_path_factory.mktemp("uploaded")
    write_job(folder / "job")
    watchpoints = write_watchpoints(folder / "watch.json", WATCHPOINTS)
    dumpline.analyze(folder / "job", store=folder / "store", watchpoints=watchpoints, upload=True, concurrency=1)
    shutil.rmtree(folder / "job")
    source = open_store(folder / "store").blobs

    def put_in(store):
        blobs = open_store(store).blobs
        for key in ["dumpline.json", *source.keys("runs/"), *source.keys("data/")]:
            blobs.put(key, source.get(key))
        return dumpline.open_run("job", store=store)

    return put_in


@pytest.fixture
def packs_in_memory(monkeypatch):
    """Lets a World upload."""
    monkeypatch.setattr(
        Connection, "put_stream", lambda self, key, parts: self.put(key, b"".join(parts)), raising=False
    )
    monkeypatch.setattr(Connection, "get_range", lambda self, key, at, n: self.get(key)[at : at + n], raising=False)
