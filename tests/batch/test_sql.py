"""Expected rows come from the lookups, which other tests hold to the segments and the dumps."""

import re
import sys

import numpy as np
import pytest

import dumpline
from dumpline import BadArgument, RunNotFound, StoreError
from dumpline.api.stores import open_store
from dumpline.query.sql import run_sql
from tests import shell
from tests.limits import without_batches
from tests.shell import CULPRIT, EXAMPLE, ROOT, strict_json
from tests.stages.world import Connection, World
from tests.tiles.job import NAMES, write_job, write_step

ORDER = 'ORDER BY step, rank, "order"'


def ask(world, query):
    return run_sql(world.store(), query, None, None, lambda result: result.to_arrow_table()).to_pylist()


def rows_of(run):
    return [{"run": run.name} | row for row in run.tensors().drop_columns("hits").to_pylist()]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    dumpline.analyze(EXAMPLE, store=store, watchpoints="recommended", concurrency=1)
    return store


def test_the_tables_hold_what_the_lookups_give(url, uploaded):
    run = uploaded(url)
    assert dumpline.sql(f"FROM tensors {ORDER}", store=url).to_pylist() == rows_of(run)
    hits = dumpline.sql(f"SELECT * EXCLUDE run FROM hits {ORDER}, watchpoint", store=url)
    assert hits.to_pylist() == run.hits().to_pylist() != []
    found = dumpline.sql("SELECT summary FROM findings ORDER BY position", store=url)["summary"].to_pylist()
    assert found == [each.summary for each in run.verdict.findings]
    odd = dumpline.sql("SELECT step FROM hits WHERE rank = 1 AND watchpoint = 'odd'", store=url)
    assert odd.to_pylist() == [{"step": 6}]


def test_nodes_are_those_of_the_graph(example):
    node = dumpline.open_run("sensors", store=example).graph().node(CULPRIT)
    (row,) = dumpline.sql(f"FROM nodes WHERE node = '{CULPRIT}' AND rank = 0", store=example).to_pylist()
    assert (row["op_type"], row["source"]) == ("RealDiv", "/demo/train.py:54")
    assert row["inputs"] == [each.name for each in node.inputs]
    assert row["outputs"] == [{"dtype": "float32", "shape": [8, 4]}]


def test_the_recipes_give_the_examples_answers(example):
    recipes = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/sql.md").read_text(), re.DOTALL)
    first, norms, growth, same, tiny, lines, hit, main = (dumpline.sql(q, store=example).to_pylist() for q in recipes)
    rows = rows_of(dumpline.open_run("sensors", store=example))
    assert first == [{"run": "sensors", "step": 2, "rank": 0, "node": CULPRIT}]
    weights = [np.load(row["path"]).ravel() for row in rows if (row["role"], row["step"]) == ("weight", 0)]
    assert norms[0]["norm"] == pytest.approx(np.linalg.norm(np.concatenate(weights)))
    l2 = {(row["node"], row["slot"], row["step"]): row["l2"] for row in rows}
    ratios = [now / l2[n, s, at - 1] for (n, s, at), now in l2.items() if now and l2.get((n, s, at - 1))]
    assert growth[0]["growth"] == pytest.approx(max(ratios))
    assert "learning_rate" in (same := [row["node"] for row in same]) and CULPRIT not in same
    sizes = [np.abs(np.load(row["path"]).astype(float)) for row in rows]
    assert tiny[0]["share"] == max(((each > 0) & (each < 2**-14)).mean() for each in sizes) > 0
    assert "/demo/train.py:54" in [row["source"] for row in lines]
    assert ("recommend_tensor_overflow_watchpoint", 2) in [(row["watchpoint"], row["since"]) for row in hit]
    assert [tuple(row.values()) for row in main] == [("sensors", "non_finite", 2, "/demo/train.py:54", "born")]


@pytest.mark.usefixtures("tiny_tiles")
def test_every_row_comes_once_from_tiles_with_stale_cells_and_loose_ones(tmp_path):
    dump = write_job(tmp_path / "job", steps=range(0, 10, 2))
    world = World(dump).settle()
    write_step(dump, 1, 4, seed=1)
    (dump / "rank_2/step_2.npz").unlink()
    write_step(dump, 0, 3)
    write_step(dump, 0, 11)
    world.offer()
    while world.waiting:  # all but compaction
        world.work(1)
        world.waiting = [job for job in world.waiting if job.stage != "compact"]
    assert any(tile.stale for lane in world.snapshot().manifest.lanes for tile in lane.tiles)
    rows = rows_of(world.run())
    for condition, test in {
        "true": lambda row: True,
        "step = 4": lambda row: row["step"] == 4,
        "step >= 3 AND rank <> 2": lambda row: row["step"] >= 3 and row["rank"] != 2,
        "node = 'stem.out'": lambda row: row["node"] == "stem.out",
        "node IN ('head.act', 'x') AND rank = 1": lambda row: (row["node"], row["rank"]) == ("head.act", 1),
        "node LIKE 'head%' AND step < 9": lambda row: row["node"].startswith("head") and row["step"] < 9,
        "node = 'stem.act' OR step = 3": lambda row: row["node"] == "stem.act" or row["step"] == 3,
        "max IS NULL AND step NOT IN (0, 2)": lambda row: row["max"] is None and row["step"] > 2,
    }.items():
        world.reads.clear()
        assert ask(world, f"FROM tensors WHERE {condition} {ORDER}") == list(filter(test, rows)) != [], condition
        assert condition not in ("true", "node = 'stem.out'") or any("/tiles/" in key for key in world.reads)
    pairs = ask(world, 'SELECT count(*) AS n FROM tensors a JOIN tensors b USING (step, rank, "order")')
    assert pairs == [{"n": len(rows)}]


@pytest.mark.usefixtures("tiny_tiles")
def test_a_condition_limits_what_is_read(tmp_path, monkeypatch):
    without_batches(monkeypatch)
    world = World(write_job(tmp_path / "job", ranks=2, steps=range(4))).settle()
    other = world.store().join("other", "/elsewhere")

    def tables_read(condition):
        world.reads.clear()
        ask(world, f"SELECT max(l2) FROM tensors WHERE run = 'job' AND {condition}")
        assert not [key for key in world.reads if other.id in key or "other" in key]
        return [key for key in world.reads if re.search(r"/segments/|/\d+\.parquet", key)]

    assert len(tables_read("step = 2")) == 2
    assert len(tables_read("step = 2 AND rank = 1")) == 1
    assert tables_read("step = 9") == tables_read("node = 'none'") == []
    assert 0 < len(tables_read("node = 'stem.out'")) <= len(tables_read("true")) / 2


@pytest.mark.usefixtures("tiny_tiles")
def test_a_query_begins_again_when_the_run_drops_what_it_needs(tmp_path, monkeypatch):
    without_batches(monkeypatch)
    dump = write_job(tmp_path / "job", ranks=1, steps=range(4))
    world, get, changes = World(dump).settle(), Connection.get, [1, 2]
    monkeypatch.setattr("dumpline.query.sql.in_parallel", map)

    def get_while_it_changes(self, key):
        if changes and re.search(r"/segments/|/\d+\.parquet", key):
            monkeypatch.setattr(Connection, "get", get)
            for step in range(4):
                write_step(dump, 0, step)  # the same values, whose new segments replace the old
            changes.pop()
            world.settle()
            monkeypatch.setattr(Connection, "get", get_while_it_changes)
        return get(self, key)

    monkeypatch.setattr(Connection, "get", get_while_it_changes)
    assert ask(world, "SELECT count, count(*) AS n FROM tensors GROUP BY ALL") == [{"count": 3, "n": 4 * len(NAMES)}]
    assert not changes


def test_a_damaged_or_missing_object_is_named_and_other_runs_still_answer(tmp_path, monkeypatch):
    without_batches(monkeypatch)
    store = tmp_path / "store"
    for name, steps in (("tiled", 17), ("it's loose", 2)):
        dumpline.analyze(write_job(tmp_path / name, 1, range(steps)), store=store, concurrency=1)
    blobs, count = open_store(store).blobs, "SELECT count(*) AS n FROM tensors"
    for ending in ("/0.parquet", "manifest.json"):
        (key,) = (each for each in blobs.keys("data/") if each.startswith("data/tiled") and each.endswith(ending))
        blobs.put(key, blobs.get(key)[:-9])
        with pytest.raises(StoreError, match=key):
            dumpline.sql(count, store=store)
    assert dumpline.sql(f"{count} WHERE run = 'it''s loose'", store=store)["n"].to_pylist() == [16]
    key = next(each for each in blobs.keys("data/") if "/segments/1/" in each)
    blobs.delete([key])
    with pytest.raises(StoreError, match=f"{key} is missing"):
        dumpline.sql(count, runs="it's loose", store=store)
    failed = shell.dumpline("sql", "FROM tensors", "--run", "it's loose", "--json", "--store", store, status=2)
    assert (failed.stdout, key in failed.stderr) == ("", True)


def test_mistakes_are_explained(example, tmp_path, monkeypatch):
    secret = dumpline.sql("SELECT 1", store=example)  # noqa: F841
    for query, words in (("SELEC 1", "syntax"), ("SELECT l3 FROM tensors", "l2"), ("FROM secret", "secret"), (" ", "")):
        with pytest.raises(BadArgument, match=words or "empty"):
            dumpline.sql(query, store=example)
    with pytest.raises(RunNotFound, match="Did you mean sensors"):
        dumpline.sql("SELECT 1", runs=["sensor"], store=example)
    settings = "SELECT DISTINCT value FROM duckdb_settings() WHERE name LIKE 'auto%known_extensions'"
    assert dumpline.sql(settings, store=example).to_pylist() == [{"value": "false"}]
    assert dumpline.sql("FROM hits", store=tmp_path / "none").num_rows == 0
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(dumpline.DumplineError, match="pip install duckdb"):
        dumpline.sql("SELECT 1", store=example)


def test_json_is_strict_for_any_type(example):
    query = """SELECT sum(count) > 0 AS a, 2::HUGEINT ** 1 AS a, 10::HUGEINT * 9223372036854775807 AS b, 1.25 AS c,
        ['nan'::DOUBLE, '-inf'] AS d, MAP {1: {'x': 'inf'::FLOAT}} AS e, 'infinity'::DATE AS f, INTERVAL 3 DAY AS g,
        '\\xFF'::BLOB AS h, NULL AS i, 'NaN é' AS j, '1e999'::JSON AS k FROM tensors"""
    done = shell.dumpline("sql", "-", "--json", "--store", example, input=f"\ufeff{query};\r\n", encoding="utf-8")
    expected = {"a": True, "a_1": 2, "b": 10 * (2**63 - 1), "c": 1.25, "d": ["NaN", "-Infinity"]}
    expected |= {"e": {"1": {"x": "Infinity"}}, "f": "infinity", "g": "3 days", "h": "\\xFF", "i": None, "j": "NaN é"}
    assert strict_json(done.stdout) == [expected | {"k": "Infinity"}]


def test_text_shows_the_first_rows_in_order(example):
    done = shell.dumpline("sql", "SELECT a.step FROM tensors a, tensors b ORDER BY 1 DESC", "--store", example)
    assert (done.stdout.split(), "--json" in done.stderr) == (["step", *["3"] * 1_000], True)
