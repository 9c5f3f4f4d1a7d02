import dataclasses

import numpy as np
import pytest

import dumpline
from tests.formats.dumps import Rank, floats
from tests.shell import CULPRIT, EXAMPLE
from tests.workers.rig import write_dump


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return dumpline.analyze(EXAMPLE, store=tmp_path_factory.mktemp("store"))


def test_a_row_holds_what_stats_gives_for_its_file(run):
    for row in run.tensors(step=2).to_pylist():
        stats = dumpline.stats(np.load(row["path"]))
        expected = dataclasses.asdict(stats) | {"histogram": [each._asdict() for each in stats.histogram]}
        assert {name: row[name] for name in expected} == expected


def test_rows_come_by_step_and_rank(tmp_path):
    run = dumpline.analyze(write_dump(tmp_path / "dump"), store=tmp_path / "store")
    places = [(row["step"], row["rank"], row["node"]) for row in run.tensors().to_pylist()]
    assert places == [(step, rank, name) for step in range(6) for rank in range(2) for name in "abc"]
    assert run.tensors(step=4, rank=1)["nan_count"].to_pylist() == [0, 1, 0]
    assert run.history("b", rank=1)["nan_count"].to_pylist() == [0, 0, 0, 0, 1, 0]
    with pytest.raises(dumpline.NodeNotFound, match="ranks 0-1"):
        run.history("b", rank=2)


@pytest.mark.parametrize(("sort", "descending"), [("max", True), ("MAX:desc", True), ("max:asc", False)])
def test_sorting_puts_rows_with_no_value_last(run, sort, descending):
    values = run.tensors()["max"].to_pylist()
    known = sorted((each for each in values if each is not None), reverse=descending)
    assert len(known) < len(values)
    assert run.tensors(sort=sort)["max"].to_pylist() == known + [None] * (len(values) - len(known))
    assert run.tensors(sort=sort, limit=5)["max"].to_pylist() == known[:5]


def test_the_top_of_many_rows_is_that_of_a_full_sort(tmp_path):
    values = np.random.default_rng(1).permutation(12_000).astype(np.float32).reshape(4, -1)
    for step, numbers in enumerate(values[:, :, None]):
        np.savez(tmp_path / f"step_{step}.npz", *numbers)
    np.savez(tmp_path / "step_4.npz", floats(11_998.5))
    run = dumpline.analyze(tmp_path, store=tmp_path / ".store")
    assert run.tensors(sort="max", limit=3)["max"].to_pylist() == [11_999, 11_998.5, 11_998]


@pytest.mark.parametrize("match", ["standardize/realdiv", "Default/*Classifier/*/RealDiv-op?"])
def test_match_takes_any_case_and_wildcards(run, match):
    assert set(run.tensors(match=match)["node"].to_pylist()) == {CULPRIT}


@pytest.mark.parametrize("query", [{"match": "(["}, {"match": "Real.iv"}, {"step": 99}, {"rank": 1}, {"limit": 0}])
def test_no_rows_still_have_every_column(run, query):
    table = run.tensors(**query)
    assert (table.num_rows, table.schema) == (0, run.tensors().schema)


@pytest.mark.parametrize(("query", "words"), [({"sort": "maxx"}, r"\(max"), ({"limit": -1}, "negative")])
def test_a_bad_query_says_what_to_give(run, query, words):
    with pytest.raises(dumpline.BadArgument, match=words):
        run.tensors(**query)


def test_history_takes_part_of_a_name_and_suggests_near_ones(run):
    assert run.history("Standardize/RealDiv")["nan_count"].to_pylist() == [0, 0, 8, 0]
    with pytest.raises(dumpline.NodeNotFound, match="matches 2 nodes"):
        run.history("RealDiv")
    with pytest.raises(dumpline.NodeNotFound, match=f"Near matches:(?s:.*){CULPRIT}"):
        run.history("RaelDiv")


def test_history_follows_a_node_through_renumbering(tmp_path):
    rank = Rank(tmp_path / "dump")
    for step, (graph, first) in enumerate([(0, 0), (1, 2), (0, 0)]):
        rank.launch(step, graph)
        for place in range(2):
            rank.tensor(f"Default/Abs-op{first + place}", floats(10 * place + step))
        rank.tensor("weight", floats(0))
    run = dumpline.analyze(tmp_path / "dump", store=tmp_path / "store")
    assert run.history("Abs-op1")["max"].to_pylist() == run.history("Abs-op3")["max"].to_pylist() == [10, 11, 12]
