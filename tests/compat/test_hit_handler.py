"""WatchpointHitHandler, against MindInsight's own expected results."""

import doctest
import json
from pathlib import Path

import pytest

from dumpline.compat.mindinsight import (
    DebuggerError,
    GraphHandler,
    GraphProto,
    TensorProto,
    Watchpoint,
    WatchpointHitHandler,
)

FIRST = Watchpoint(1, {"id": "tensor_overflow", "params": []})


@pytest.fixture
def expected(corpus):
    return lambda name: json.loads((corpus / f"mindinsight/expected-watchpoints/{name}.json").read_text())


def hit(node, slot="0", watchpoint=FIRST, graph="g", **more):
    tensor = TensorProto(node_name=node, slot=slot)
    return {"tensor_proto": tensor, "watchpoint": watchpoint, "node_name": node, "graph_name": graph, **more}


def holding(*hits):
    handler = WatchpointHitHandler()
    for each in hits:
        handler.put(each)
    return handler


def test_one_hit_gives_the_recorded_replies(expected):
    reply = expected("watchpoint_hit_handler_get_0")
    [node] = reply["watch_point_hits"]
    watchpoint = Watchpoint(watch_condition={"condition": "MAX_GT", "param": 1}, watchpoint_id=1)
    handler = holding(hit(node["node_name"], "0", watchpoint, node["graph_name"]))
    assert handler.get(None) == reply
    assert handler.get("Default/Cast-op190") == expected("watchpoint_hit_handler_get_1")


def test_several_hits_give_the_recorded_list(expected):
    nodes = expected("retrieve_watchpoint_hit")["watch_point_hits"]
    condition = {"id": "tensor_too_large", "params": [{"name": "max_gt", "value": 1.0, "actual_value": None}]}
    handler = holding(*(hit(each["node_name"], "0", Watchpoint(1, condition), "graph_0") for each in nodes))
    assert handler.get() == {"watch_point_hits": nodes}


def test_watchpoints_are_shown_as_recorded(expected):
    for shown in expected("watchpoint_handler_get_1"):
        condition = {key: shown["watch_condition"][key] for key in ("id", "params")}
        assert Watchpoint(shown["id"], condition).get_watch_condition_info() == shown
    for each in (each for group in expected("get_conditions_for_ascend") for each in group["conditions"]):
        shown = Watchpoint(1, {"id": each["id"]}, "named").get_watch_condition_info()
        assert (shown["watch_condition"]["abbr"], shown["name"]) == (each["abbr"], "named")


def test_hits_are_grouped_by_arrival_and_sorted_by_id_and_repeats_are_dropped():
    second = {"id": 2, "watch_condition": {}}
    assert WatchpointHitHandler().empty
    handler = holding(hit("b", "1", second, error_code=5), hit("a"), hit("b"), hit("b", "1"), hit("b", "1", second))
    handler.put(hit("b", graph="h"))
    nodes = handler.get()["watch_point_hits"]
    assert [(each["graph_name"], each["node_name"]) for each in nodes] == [("g", "b"), ("g", "a"), ("h", "b")]
    assert [each["slot"] for each in nodes[0]["tensors"]] == ["1", "0"]
    entries = nodes[0]["tensors"][0]["watch_points"]
    assert [(each["id"], each["error_list"]) for each in entries] == [(1, []), (2, ["nan", "no_prev_tensor"])]
    entries[1]["watch_condition"]["spoilt"] = True
    assert "spoilt" not in json.dumps([handler.get(), second]) and not handler.empty


def test_a_name_finds_only_a_node_with_no_graph():
    handler = holding(hit("a"), hit("b", graph=None))
    assert (handler.get("a"), handler.get("b")["node_name"]) == (None, "b")


def test_pages_are_found_by_number_or_by_node():
    handler = holding(*map(hit, "abcde"))
    page = handler.group_by({"limit": 2, "offset": 1})
    assert page == {"watch_point_hits": handler.get()["watch_point_hits"][2:4], "offset": 1, "total": 5}
    assert handler.group_by({"limit": 2, "node_name": "d", "graph_name": "g"}) == page
    assert handler.group_by({"limit": 2, "node_name": "d", "graph_name": "h"}) == {}
    assert WatchpointHitHandler().group_by({"limit": 2, "offset": 3}) == {}


@pytest.mark.parametrize(
    ("method", "argument"),
    [
        ("group_by", {"limit": 1, "offset": 1}),
        ("group_by", {"limit": 1, "offset": -1}),
        ("group_by", {"limit": 0}),
        ("put", {"node_name": "a"}),
        ("put", hit("a", error_code="1")),
        ("put", hit("a", watchpoint=7)),
        ("get", ["a"]),
        ("update_tensor_history", {"tensor_history": [{}]}),
    ],
)
def test_a_bad_argument_is_a_bad_value(method, argument):
    with pytest.raises(DebuggerError) as raised:
        getattr(holding(hit("a")), method)(argument)
    assert raised.value.code == "bad_value"


def test_a_history_is_marked_by_graph_node_and_slot():
    items = [{"name": "a:0", "graph_name": "g"}, {"name": "a:1", "graph_name": "g"}, {"name": "a:0", "graph_name": "h"}]
    items += [{"name": "a:0"}, {"name": "b:0"}]
    WatchpointHitHandler().update_tensor_history({"tensor_history": items})
    assert not any("is_hit" in each for each in items)
    holding(hit("a")).update_tensor_history({"tensor_history": items})
    assert [each["is_hit"] for each in items] == [True, False, False, True, False]


@pytest.mark.parametrize("named", [True, False])
def test_a_graph_handlers_history_is_marked_in_either_calling_style(corpus, expected, named):
    node = expected("watchpoint_hit_handler_get_0")["watch_point_hits"][0]["node_name"]
    graphs, graph = GraphHandler(), GraphProto.FromString((corpus / "mindinsight/lenet.pb").read_bytes())
    graphs.put({"g": graph} if named else graph)
    history = graphs.get_tensor_history(node)
    holding(hit(node)).update_tensor_history(history)
    assert [each["name"] for each in history["tensor_history"] if each["is_hit"]] == [f"{node}:0"]


def test_the_manuals_example_runs():
    page = Path(__file__).resolve().parents[2] / "docs/mindinsight.md"
    assert doctest.testfile(str(page), module_relative=False) == (0, 4)
