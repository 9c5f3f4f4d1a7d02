import pytest

import dumpline
from dumpline import StoreError
from dumpline.api.stores import open_store
from dumpline.housekeeping.verifying import find_damage
from dumpline.results.inventory import items_of
from tests import shell
from tests.shell import EXAMPLE, strict_json
from tests.stages.world import World
from tests.tiles.job import write_job, write_step


def flip(blobs, key):
    data = bytearray(blobs.get(key))
    data[min(40, len(data) - 1)] ^= 0xFF  # in a table, that is within its first page
    blobs.put(key, bytes(data))


def test_every_object_is_read_and_each_loss_is_named(url, uploaded):
    uploaded(url)
    dumpline.analyze(EXAMPLE, store=url, upload=True, concurrency=1)
    store = open_store(url)
    for name, folders in (("job", "segments agreements hits raw index/memory index/check"), ("sensors", "graphs raw")):
        root = f"data/{store.find(name).id}/"
        keys, sound = list(store.blobs.keys(root)), dumpline.verify(name, store=url)
        assert (sound.problems, sound.objects) == ([], len(keys) + 1)
        expected = {}
        for folder in folders.split():
            first, *others = (key for key in keys if key.startswith(root + folder))
            flip(store.blobs, first)
            store.blobs.delete(others[-1:])
            expected |= {first: "is damaged"} | dict.fromkeys(others[-1:], "is missing")
        assert {each.path: each.reason[:10] for each in dumpline.verify(name, store=url).problems} == expected


def test_damage_to_any_one_object_names_that_object(tmp_path):
    world = World(write_job(tmp_path / "job", 2, range(9))).settle()
    kinds = {
        tuple(filter(str.isalpha, key.replace(".", "/").replace("-", "/").split("/"))): key for key in world.objects
    }
    assert len(kinds) >= 12
    for key in set(kinds.values()) - {"dumpline.json"}:
        sound = world.objects[key]
        for spoilt in (sound[: len(sound) // 2], b""):
            world.objects[key] = spoilt
            assert [each.key for each in find_damage(world.store(), "job")[1]] == [key]
        world.objects[key] = sound


def test_what_a_live_run_replaces_meanwhile_is_no_damage(tmp_path, monkeypatch):
    dump = write_job(tmp_path / "job", 1, range(2))
    world, seeds = World(dump).settle(), [1, 2]
    world.objects.pop(lost := next(key for key in world.objects if "/artifacts/" in key))

    def items_of_a_revision_that_has_passed(keys, manifest):
        if seeds:
            write_step(dump, 0, 5, seeds.pop())
            world.settle()
        return items_of(keys, manifest)

    monkeypatch.setattr("dumpline.housekeeping.walking.items_of", items_of_a_revision_that_has_passed)
    assert [each.key for each in find_damage(world.store(), "job")[1]] == [lost]


def test_repair_makes_tiles_again(url, uploaded):
    run, blobs = uploaded(url), open_store(url).blobs
    answers = run.verdict, run.history("hidden")
    keys = list(blobs.keys("data/"))
    spoilt = sorted(key for key in keys if key.endswith("/0.parquet") or "/checkpoint-" in key or "/memory-" in key)
    for key in spoilt:
        flip(blobs, key)
    with pytest.raises(StoreError):
        run.history("hidden")
    done = dumpline.verify("job", repair=True, store=url)
    assert (done.problems, done.repaired, (run.verdict, run.history("hidden"))) == ([], spoilt, answers)
    keys = list(blobs.keys("data/"))
    assert done.objects == len(keys) + 1
    assert sum(key.endswith("/0.parquet") for key in keys) == 2 and not set(spoilt) & set(keys)


def test_the_command_exits_with_3_and_keeps_a_tile_that_may_be_the_only_copy(uploaded, tmp_path):
    store = tmp_path / ".dumpline"
    uploaded(store)
    assert "all sound" in shell.dumpline("verify", "job", cwd=tmp_path).stdout
    lost = [next(store.glob(f"data/*/{each}")) for each in ("segments/**/*.parquet", "tiles/rows/*/*/summary.parquet")]
    for path in lost:
        path.unlink()
    found = strict_json(shell.dumpline("verify", "job", "--repair", "--json", status=3, cwd=tmp_path).stdout)
    assert found["problems"] == [{"path": str(each.relative_to(store)), "reason": "is missing"} for each in lost]
    assert found["repaired"] == []
