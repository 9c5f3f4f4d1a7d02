"""Each route, against what the Python interface gives and what was planted in the dumps."""

import json
from dataclasses import asdict
from urllib.parse import quote

import pytest

import dumpline
from tests.server.rig import refusal, served
from tests.shell import CULPRIT
from tests.watchpoints.job import PLACES, STEPS, write_job

TYPES = f"/runs/{quote('types & 100%?')}"


def as_json(document):
    return json.loads(json.dumps(document), parse_constant=str)


def test_runs_are_listed_in_pages_with_their_progress(client, store):
    listed = client.all("/runs", limit=2)
    assert client.ask(TYPES) == listed[-1]
    progress = {each["run"]: each.pop("progress") for each in listed}
    summaries = [asdict(each) for each in dumpline.runs(store=store)]
    assert [{name: each[name] for name in summaries[0]} for each in listed] == summaries
    assert (progress["job"]["parts"], progress["job"]["measured_parts"], progress["job"]["busy"]) == (21, 21, False)
    status = client.ask("/status")
    assert (status["store"], status["active"]["items"], status["queues"]) == (str(store), [], None)


@pytest.mark.parametrize("name", ["sensors", "job"])
def test_no_field_of_the_verdict_or_of_a_row_is_lost_on_the_way(client, store, name):
    run = dumpline.open_run(name, store=store)
    assert client.ask(f"/runs/{name}/verdict") == as_json(run.verdict.to_dict())
    assert client.all(f"/runs/{name}/tensors", limit=28) == as_json(run.tensors().to_pylist())
    assert client.all(f"/runs/{name}/watchpoints") == [asdict(each) for each in run.watchpoints()]
    for path, unchecked in (("hits", False), ("hits/unchecked", True)):
        rows = as_json(run.hits(group=True, unchecked=unchecked).to_pylist())
        assert rows
        assert client.all(f"/runs/{name}/{path}", group=True, limit=5) == rows


def test_filters_and_sorting_reach_the_query(client):
    page = client.ask("/runs/job/tensors", sort="max", limit=1)
    assert [(each["step"], each["rank"], each["max"]) for each in page["items"]] == [(6, 1, 500)]
    assert (page["next_offset"], page["total"]) == (1, None)
    assert client.ask("/runs/job/tensors", offset=1_000)["total"] is None
    assert len(client.all("/runs/job/tensors", match="fc.*", rank=2, step=3)) == 3
    assert client.ask("/runs/sensors/tensors", non_finite=True)["items"][0]["node"] == CULPRIT
    hits = client.all("/runs/job/hits", watchpoint="jump", limit=2)
    assert [(each["step"], each["rank"], each["node"]) for each in hits] == PLACES["jump"]


def test_history_takes_several_nodes_a_scope_points_and_a_rollup(client, store):
    rows = client.all("/runs/job/history", node=["hidden", "fc.bias"], rank=1)
    assert [(each["step"], each["node"]) for each in rows] == [(s, n) for s in STEPS for n in ("fc.bias", "hidden")]
    assert len({each["node"] for each in client.all("/runs/job/history", node="fc", scope=True)}) == 3
    thinned = client.all("/runs/job/history", node="hidden", rank=1, points=6)
    assert len(thinned) <= 6
    assert 6 in [each["step"] for each in thinned]
    rollup = dumpline.open_run("job", store=store).history("hidden", rollup=True).to_pylist()
    assert client.all("/runs/job/history/rollup", node="hidden") == rollup


def test_a_search_leads_to_a_node_with_its_inputs(client):
    (found,) = client.all("/runs/sensors/search", type="realdiv", source="train.py:54", scope="Default")
    node = client.ask("/runs/sensors/node", node=found["name"])
    assert (node["name"], node["step"], node["definition"]["source"]) == (CULPRIT, 2, "/demo/train.py:54")
    assert node["path"][-1] == CULPRIT.rpartition("/")[0]
    assert node["tensors"]["items"][0]["nan_count"] == 8
    divisor = node["inputs"]["items"][1]
    assert divisor["tensors"][0]["zero_count"] == 1
    second = client.ask("/runs/sensors/node", node=CULPRIT, offset=1, limit=1)["inputs"]
    assert second == {"items": [divisor], "offset": 1, "next_offset": None, "total": 2}
    assert client.ask("/runs/job/node", node="hidden")["definition"] is None


def test_a_finding_opens_the_page_of_its_scope(client):
    scope = client.ask("/runs/sensors/graph", focus=CULPRIT, step=2, limit=1)
    (box,) = scope["boxes"]["items"]
    assert (box["name"], box["statistics"]["non_finite"], scope["path"][0]) == (CULPRIT, 1, "Default")
    assert scope["boxes"]["offset"] > 0
    assert sum(arrow["count"] for arrow in scope["arrows"] if arrow["target"] == 0) == 2
    assert (
        client.ask("/runs/sensors/graph", focus=CULPRIT, step=1, limit=1)["boxes"]["items"][0]["statistics"][
            "non_finite"
        ]
        == 0
    )


def test_a_scope_has_the_statistics_of_all_outputs_below_it(client, store):
    rows = dumpline.open_run("sensors", store=store).tensors(step=1, match="Gradients/").to_pylist()
    rows = [row for row in rows if row["side"] == "output"]
    boxes = {each["name"]: each for each in client.ask("/runs/sensors/graph", step=1)["boxes"]["items"]}
    assert boxes["Gradients"]["statistics"] == {
        "tensors": len(rows),
        "non_finite": 0,
        "non_finite_after_update": 0,
        "hits": sum(bool(row["hits"]) for row in rows),
        "min": min(row["min"] for row in rows),
        **{name: max(row[name] for row in rows) for name in ("max", "abs_mean", "std", "l2")},
        "zero_percentage": max(100 * row["zero_count"] / row["count"] for row in rows),
    }


@pytest.mark.parametrize(
    ("tensor", "part", "shape", "text"),
    [
        ("brain", ":", [4], '[1.5,"Infinity","-Infinity","NaN"]'),
        ("complex", ":", [2], '[[1.0,2.0],["NaN","-Infinity"]]'),
        ("flags", "0", [], "[true]"),
        ("wide", "[1:, 1:2]", [2, 1], f"[{2**60 + 40_001},{2**60 + 80_001}]"),
    ],
)
def test_elements_of_every_kind_are_strict_json(client, tensor, part, shape, text):
    answer = client.get(f"{TYPES}/values", params={"tensor": tensor, "step": 0, "slice": part})
    assert answer.json()["shape"] == shape
    assert f'"values":{text}' in answer.text


def test_non_finite_elements_and_differences_have_their_positions(client):
    found = client.ask(f"{TYPES}/values/non-finite", tensor="brain", step=0, limit=1)
    assert (found["count"], found["first"]) == (3, [{"position": [1], "value": "Infinity"}])
    for other, last in (({"other_run": "other"}, -5), ({"other_rank": 2}, -2), ({"other_step": 0}, 0)):
        assert client.ask("/runs/job/values/difference", tensor="hidden", step=1, **other)["values"] == [0, 0, 0, last]


def test_a_comparison_has_the_fields_of_the_commands_json(client, store):
    found = client.ask("/runs/job/comparison", other_run="other")
    expected = as_json(dumpline.compare("job", "other", store=store).to_dict())
    assert found | {name: found[name]["items"] for name in ("growth", "unmatched")} == expected
    assert (found["first"]["node"], found["first"]["step"]) == ("hidden", 1)
    assert client.ask("/runs/job/comparison", other_run="other", step=2)["status"] == "same"


def test_passes_are_listed_compared_and_traced(client, store):
    saved = dumpline.open_run("ir", store=store).passes()
    assert client.ask("/runs/ir/passes")["stages"]["items"] == as_json([asdict(each) for each in saved.stages])
    stage, against = "01_cast", "00_parse"
    found, expected = client.ask("/runs/ir/passes/diff", stage=stage, against=against), saved.diff(stage, against)
    assert expected.added or expected.removed
    for kind in ("added", "removed", "changed"):
        assert [each["name"] for each in found[kind]["items"]] == [each.name for each in getattr(expected, kind)]
    assert client.all("/runs/ir/passes/trace", type="Cast") == [asdict(each) for each in saved.trace(type="Cast")] != []
    assert client.ask("/runs/ir/graph", stage=against)["graphs"] == [against]


def test_the_overview_marks_the_fault_and_counts_each_cells_hits(client):
    found = client.ask("/runs/job/overview")
    cells = list(zip(found["step"], found["rank"], strict=True))
    assert cells == [(step, rank) for rank in range(3) for step in STEPS]
    hits = [place[:2] for places in PLACES.values() for place in places]
    assert found["hits"] == [hits.count(cell) for cell in cells]
    assert found["faults"][cells.index((6, 1))] > 0
    assert client.ask("/runs/sensors/overview", cells=1)["step"] == [2]


@pytest.mark.parametrize(
    ("path", "status", "code"),
    [
        ("/runs/jib/verdict", 404, "run_not_found"),
        ("/runs/..%2Fformat/verdict", 404, "not_found"),
        ("/runs/job/history?node=absent", 404, "node_not_found"),
        ("/runs/job/graph", 404, "node_not_found"),
        ("/runs/job/tensors?stepp=1", 400, "bad_request"),
        ("/runs/job/tensors?limit=5001", 400, "bad_request"),
        ("/runs/job/tensors?sort=max&offset=100001", 400, "bad_request"),
        (f"/runs/job/tensors?rank={2**31}", 400, "bad_request"),
        ("/runs/job/history?" + "node=hidden&" * 101, 400, "bad_request"),
        ("/runs/job/overview?cells=100001", 400, "bad_request"),
        ("/runs/job/comparison?other_run=other&tolerance=inf", 400, "bad_request"),
        ("/runs/sensors/search?regex=(a", 400, "bad_request"),
        ("/runs/sensors/search?text=" + "a" * 1_001, 400, "bad_request"),
        ("/runs/sensors/search?text=" + "a" * 33_000, 414, "url_too_long"),
        (f"{TYPES}/values?tensor=wide&step=0", 400, "bad_request"),
        (f"{TYPES}/values?tensor=gone&step=0", 410, "values_unavailable"),
        ("/runs/sensors/watchpoints/recheck", 405, "method_not_allowed"),
    ],
    ids=lambda each: str(each)[:50],
)
def test_an_error_has_one_shape_and_its_own_status(client, path, status, code):
    assert refusal(client.get(path)) == (status, code)


def test_a_regular_expression_that_takes_too_long_is_given_up(client, monkeypatch):
    monkeypatch.setattr("dumpline.graph.search.MAX_REGEX_SECONDS", 0.002)
    answer = client.get("/runs/sensors/search", params={"regex": r"(\pL?){100}\d$"})
    assert (refusal(answer), "seconds" in answer.text) == ((400, "bad_request"), True)


def test_a_damaged_object_is_named_and_a_bug_is_not_described(tmp_path, monkeypatch):
    dumpline.analyze(write_job(tmp_path / "job"), store=tmp_path / "written", concurrency=1)
    for path in (tmp_path / "written").rename(tmp_path / "store").rglob("*.parquet"):  # so that none is in a cache
        path.write_bytes(b"spoilt")
    monkeypatch.setattr("dumpline.server.routes.runs.heat_map_of", lambda *_: {}["a secret"])
    with served(tmp_path / "store") as client:
        damaged, bug = (
            client.get("/runs/job/tensors"),
            client.get("/runs/job/overview", headers={"Connection": "close"}),
        )
        assert (refusal(damaged), ".parquet" in damaged.text) == ((500, "store_damaged"), True)
        assert (refusal(bug), "secret" in bug.text) == ((500, "internal"), False)
        metrics = client.get("/metrics").text
        assert 'dumpline_http_requests_total{route="overview",status="500"} 1.0' in metrics
        assert 'dumpline_http_seconds_count{route="tensors"} 1.0' in metrics
