import time
from datetime import timedelta

import pytest

import dumpline
from dumpline import BadArgument, RunNotFound
from dumpline.api.stores import open_store
from dumpline.results import inbox
from dumpline.results.layout import Keys
from dumpline.results.notes import Announcement
from tests import shell
from tests.servers import RedisServer
from tests.stages.world import World
from tests.tiles.job import write_job


def names(url):
    return open_store(url).names()


def test_runs_go_by_the_time_of_their_last_change(url, tmp_path, monkeypatch, caplog):
    store, dump, now = open_store(url), write_job(tmp_path / "job", 1, [0]), time.time
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now() - 31 * 86_400)
        ids = {name: store.join(name, str(dump)).id for name in ("damaged", "half", "old", "renewed", "waiting")}
    store.join("young", str(dump))
    dumpline.analyze(dump, run="renewed", store=url, concurrency=1)
    inbox.post(store.blobs, Keys(ids["waiting"]), Announcement(1))
    store.blobs.put(Keys(ids["damaged"]).manifest, b"{")
    store.blobs.delete([Keys(ids["half"]).manifest])

    for age in ("30d", " 4 Weeks", "743.5H", timedelta(days=30)):
        assert dumpline.delete(older_than=age, dry_run=True, store=url) == ["half", "old"]
    assert "'damaged' is damaged" in caplog.text
    assert dumpline.delete(older_than="32d", store=url) == []
    assert dumpline.delete(["old", "young"], older_than="30d", store=url) == ["old"]
    assert dumpline.delete(older_than="30d", store=url) == ["half"]
    assert names(url) == ["damaged", "renewed", "waiting", "young"]

    store.blobs.put("runs/renewed.json", b"{")
    assert dumpline.delete(names(url), store=url) == ["damaged", "renewed", "waiting", "young"]
    assert (names(url), list(store.blobs.keys("data/"))) == ([], [])


def test_a_full_redis_can_be_pruned_and_a_busy_run_deleted_from_it(uploaded, tmp_path):
    with RedisServer(tmp_path) as server:
        run, store = uploaded(server.url), open_store(server.url)
        keys = Keys(store.find("job").id)
        packs = set(store.blobs.keys(keys.raw))
        server.client().config_set("maxmemory", 1)
        assert run.prune(keep=0).pruned_steps == [0, 3]
        gone = packs - set(store.blobs.keys(keys.raw))
        assert gone and {f"{key}.pruned" for key in gone} <= set(store.blobs.keys(keys.raw))

        server.client().config_set("maxmemory", 0)
        inbox.post(store.blobs, keys, Announcement(1))
        server.client().config_set("maxmemory", 1)
        assert dumpline.delete("job", store=server.url) == ["job"]
        assert store.was_deleted(keys)
        assert (names(server.url), list(store.blobs.keys("data/"))) == ([], [])


def test_a_mistake_deletes_nothing(tmp_path):
    open_store(tmp_path).join("job", "/dump")
    for age in (None, "30", "6m", "-1d", "", "nand", timedelta(days=-1), 30):
        with pytest.raises(BadArgument):
            dumpline.delete(older_than=age, store=tmp_path)
    with pytest.raises(RunNotFound):
        dumpline.delete(["job", "jop"], store=tmp_path)
    assert dumpline.delete([], older_than="0d", store=tmp_path) == []
    assert shell.dumpline("delete", "--older-than", "0d", "--dry-run", "--store", tmp_path).stdout == (
        "Would delete job.\n"
    )
    assert names(tmp_path) == ["job"]


@pytest.mark.parametrize("stage", ["segments", "agreements", "tiles", "index"])
def test_a_delete_in_the_middle_of_any_job_leaves_no_object_and_no_failure(tmp_path, stage):
    world = World(write_job(tmp_path / "job", 2, range(9)))

    def delete_before(key):
        last = not any(job.stage == "close" for job in world.waiting) or stage != "tiles"
        if f"/{stage}/" in key and last:
            world.before_write = lambda key: None
            world.run().delete()

    world.offer()
    world.before_write = delete_before
    while world.waiting:
        world.waiting.sort(key=lambda job: (job.stage == "compact", job.serial))
        held, world.waiting = world.waiting[1:], world.waiting[:1]
        world.work(1)
        world.add(held)
    assert sorted(world.objects) == [world.keys.deleted, "dumpline.json"]
