"""A scope's edges and a heat map's bins, against slow and plain ways of making them."""

import random
from collections import Counter
from types import SimpleNamespace

import pyarrow as pa
import pytest

import dumpline
from dumpline.query import opened, overview, scopes
from tests.graph.sketch import sketch
from tests.server.rig import served

SCOPES = ("A", "A/B", "A/B/C", "A/D", "E", "E/F")


@pytest.fixture(scope="module")
def tangle(tmp_path_factory):
    """A server with a random graph, and each of its operators with the names that it reads."""
    folder, rng = tmp_path_factory.mktemp("tangle"), random.Random(0)
    names = [f"{rng.choice(SCOPES)}/Add-op{number}" for number in range(60)]
    inputs = [rng.choices(["w", *range(1, number + 1)], k=3) for number in range(60)]
    operators = [(name, *each) for name, each in zip(names, inputs, strict=True)]
    (folder / "tangle.pb").write_bytes(sketch(*operators, parameters=["w"]).SerializeToString())
    dumpline.analyze(folder / "tangle.pb", run="tangle", store=folder / "store", concurrency=1)
    with served(folder / "store") as client:
        yield client, {name: [each if each == "w" else names[each - 1] for each in read] for name, *read in operators}


def drawn_as(name, scope):
    parts = name.split("/")
    prefixes = ("/".join(parts[:end]) for end in range(1, len(parts)))
    return next((each for each in prefixes if not f"{scope}/".startswith(f"{each}/")), name)


@pytest.mark.parametrize("scope", ["", *SCOPES])
def test_each_page_of_a_scope_has_exactly_the_edges_of_its_boxes(tangle, scope):
    client, reads = tangle
    expected = Counter(
        (drawn_as(producer, scope), drawn_as(consumer, scope))
        for consumer, producers in reads.items()
        for producer in producers
        if producer != "w" or consumer.rpartition("/")[0] == scope
    )
    offset = 0
    while offset is not None:
        page = client.ask("/runs/tangle/graph", scope=scope, offset=offset, limit=5)
        shown = [each["name"] for each in page["boxes"]["items"]]
        names = shown + [each["name"] for each in page["neighbours"]]
        arrows = {(names[each["source"]], names[each["target"]]): each["count"] for each in page["arrows"]}
        assert arrows
        assert arrows == {ends: count for ends, count in expected.items() if ends[0] != ends[1] and {*ends} & {*shown}}
        for each in page["neighbours"]:
            assert each["outside"] == (each["name"] != "w" and each["name"].rpartition("/")[0] != scope)
        offset = page["boxes"]["next_offset"]


def test_too_many_neighbours_are_counted_and_the_graph_is_not_read_again(tangle, monkeypatch):
    client, _ = tangle
    whole = client.ask("/runs/tangle/graph", scope="A/B/C")
    monkeypatch.setattr(scopes, "MAX_NEIGHBOURS", 2)
    monkeypatch.setattr(opened, "decode_graph", None)
    cut = client.ask("/runs/tangle/graph", scope="A/B/C")
    assert cut["neighbours"] == whole["neighbours"][:2]
    assert cut["omitted_arrows"] == len(whole["arrows"]) - len(cut["arrows"]) > 0


@pytest.mark.parametrize(("cells", "steps"), [(1, (None, None)), (7, (None, None)), (90, (30, 200)), (10**5, (0, 50))])
def test_a_bin_keeps_its_worst_cell(monkeypatch, cells, steps):
    rng = random.Random(cells)
    rows = [
        {"step": step, "rank": rank, "tensors": 9}
        | {name: rng.choice([0] * 30 + [1, 2]) for name in ("non_finite", "hits", "faults")}
        for step in range(0, 300, 3)
        for rank in range(2, 25)
        if rng.random() < 0.8
    ]
    monkeypatch.setattr(overview, "_cells", lambda _: pa.Table.from_pylist(rows))
    snapshot = SimpleNamespace(blobs=object(), keys=None, attempt=None, manifest=SimpleNamespace(revision=1))
    found = overview.heat_map_of(snapshot, cells, steps=steps)

    rows = [row for row in rows if steps[0] is None or steps[0] <= row["step"] <= steps[1]]
    ranks, numbers = ({row[name] for row in rows} for name in ("rank", "step"))
    bins = [(range(a, b + 1), range(c, d + 1)) for a, b in found.ranks for c, d in found.steps]
    assert min(cells, len(ranks) * len(numbers)) / 2 <= len(bins) <= cells
    assert sum(found.missing) == len(ranks) * len(numbers) - len(rows)
    for at, (down, across) in enumerate(bins):
        inside = [row for row in rows if row["rank"] in down and row["step"] in across]
        empty = dict.fromkeys(rows[0], 0) | {"rank": down[0], "step": across[0]}
        worst = max(inside, key=lambda row: (row["faults"], row["non_finite"], row["hits"]), default=empty)
        assert {name: getattr(found, name)[at] for name in worst} == worst
    assert overview.heat_map_of(snapshot, cells, ranks=(99, None)).ranks == []
