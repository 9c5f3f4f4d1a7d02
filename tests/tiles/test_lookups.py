"""What lookups cost and give, at the real limits."""

import numpy as np
import pyarrow as pa
import pytest

import dumpline
from dumpline.query.cache import Cache
from tests.stages.world import World
from tests.tiles.job import assert_lookups_agree_with_the_segments, write_job
from tests.watchpoints.tables import cells


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(write_job(tmp_path_factory.mktemp("wide") / "job", ranks=18, steps=range(10))).settle()


def test_a_run_of_two_blocks_agrees_with_its_segments(world):
    assert_lookups_agree_with_the_segments(world.run(), world.snapshot())


@pytest.mark.parametrize(
    ("ask", "most"),
    [
        (lambda run: run.history("stem.out", rank=3), 2),
        (lambda run: run.history("stem.out"), 4),
        (lambda run: run.history("stem.out", rollup=True), 2),
        (lambda run: run.tensors(step=4, rank=3), 2),
        (lambda run: run.tensors(non_finite=True, limit=1), 2),
        (lambda run: run.tensors(sort="l2", limit=10), 13),
    ],
)
def test_a_cold_lookup_reads_few_objects_besides_the_manifest(world, ask, most):
    run = world.run()
    world.reads.clear()
    assert ask(run).num_rows
    assert len(world.reads) - 1 <= most


@pytest.mark.parametrize("store", ["redis_url", "s3_url"])
def test_lookups_are_the_same_in_every_store(tmp_path, request, store):
    dump = write_job(tmp_path / "job")
    runs = [dumpline.analyze(dump, store=each) for each in (tmp_path / "store", request.getfixturevalue(store))]
    assert list(tmp_path.glob("store/data/*/tiles/rows/*/*/0.parquet"))
    for ask in (lambda run: run.history("stem", scope=True), lambda run: run.tensors(sort="std", limit=7)):
        assert ask(runs[0]).to_pylist() == ask(runs[1]).to_pylist()


@pytest.mark.parametrize("rollup", [False, True])
def test_a_thinned_history_keeps_its_ends_spikes_and_non_finite_steps(tmp_path, rollup):
    planted = {17: 500, 41: -500, 42: np.nan, 66: np.inf}
    for step in range(80):
        np.savez(tmp_path / f"step_{step}.npz", loss=np.float32([1, planted.get(step, np.sin(step))]), w=[step])
    run = dumpline.analyze(tmp_path, store=tmp_path / ".store")
    found = cells(run.history(["loss", "w"], rollup=rollup, points=14), "node", "step")
    steps = [step for node, step in found if node == "loss"]
    assert len(steps) <= 14 and steps == sorted(steps) and set(steps) >= {0, 79, *planted}
    assert 2 < len(found) - len(steps) <= 14
    assert run.history("loss", rollup=rollup, points=80).num_rows == 80


def test_what_cannot_be_answered_is_refused_by_name(world, monkeypatch):
    run = world.run()
    with pytest.raises(dumpline.NodeNotFound, match="scope 'ste'"):
        run.history("ste", scope=True)
    with pytest.raises(dumpline.NodeNotFound, match="'tail'"):
        run.history(["stem.out", "tail"])
    with pytest.raises(dumpline.BadArgument, match="takes no rank"):
        run.history("stem.out", rollup=True, rank=0)
    monkeypatch.setattr("dumpline.query.lanes.MAX_ROWS", 500)
    with pytest.raises(dumpline.BadArgument, match="limit of 500 rows"):
        run.history("stem", scope=True)
    monkeypatch.setattr("dumpline.query.tensors.MAX_SORTED", 500)
    assert run.tensors().num_rows > 500
    assert run.tensors(sort="node", limit=500).num_rows == 500
    with pytest.raises(dumpline.BadArgument, match="sort more than the limit of 500 rows"):
        run.tensors(sort="max")


def test_the_cache_stays_within_its_limit_and_drops_what_was_used_longest_ago():
    cache, reads = Cache(2_000), []
    for key in "abacab":
        cache.get(key, lambda key=key: reads.append(key) or pa.table({"x": np.zeros(100)}))
    assert (reads, cache.size) == (list("abcb"), 1_600)
