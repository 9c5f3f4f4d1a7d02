"""What the recorded answers cannot cover: graphs on which MindInsight fails, and the calling conventions."""

import pytest

from dumpline.compat.mindinsight import DebuggerError, GraphHandler, GraphProto, TensorProto
from tests.graph.sketch import sketch


def handler_of(proto):
    handler = GraphHandler()
    handler.put({"graph_0": proto})
    return handler


def listed(handler, scope):
    return [(node["name"], node["type"]) for node in handler.get({"name": scope})["graph"]["nodes"]]


def code_of(call, *arguments):
    with pytest.raises(DebuggerError) as caught:
        call(*arguments)
    return caught.value.code


def test_five_operators_of_a_type_are_shown_as_a_group():
    handler = handler_of(sketch(*((f"Default/Neg-op{number}",) for number in range(5))))
    assert listed(handler, "Default") == [("Default/Neg[5]_0", "aggregation_scope")]
    assert handler.get_node_name_by_full_name("Default/Neg-op3", "graph_0") == "Default/Neg[5]_0/Neg-op3"


def test_stepping_starts_at_the_first_leaf_when_no_id_is_1():
    proto = sketch(("Default/Neg-op0",), ("Default/Abs-op0", "first"))
    proto.node[0].name = "first"
    handler = handler_of(proto)
    assert handler.get_node_by_bfs_order() == "Default/Neg-op0"
    assert handler.get_node_by_bfs_order("Default/Neg-op0") == "Default/Abs-op0"


def test_a_leaf_named_like_a_scope_and_two_with_one_name_are_all_shown():
    handler = handler_of(sketch(("Default/net",), ("Default/net/Neg-op0", 1), ("Default/net/Neg-op0", 2)))
    assert listed(handler, "Default") == [("Default/(net)", "net"), ("Default/net", "name_scope")]
    assert listed(handler, "Default/net") == [("Default/net/Neg-op0", "Neg"), ("Default/net/Neg-op0(2)", "Neg")]


def test_graphs_without_numbers_keep_their_order():
    handler = GraphHandler()
    handler.put({"train": sketch(("Default/Neg-op0",)), "eval": GraphProto()})
    assert handler.graph_names == ["train", "eval"]
    assert listed(handler, "") == [("train", "name_scope"), ("eval", "name_scope")]


def test_neither_the_query_nor_an_answer_is_shared():
    handler = handler_of(sketch(("Default/Neg-op0",), ("Default/Abs-op0", 1)))
    pattern = {"name": "op0", "graph_name": "graph_0", "node_category": "tensor", "condition": {"activation_func": "x"}}
    assert len(handler.search_nodes(pattern)["nodes"][0]["nodes"]) == 2
    assert "graph_name" in pattern

    def shape():
        return handler.get({"name": "Default"})["graph"]["nodes"][1]["input"]["Default/Neg-op0"]["shape"]

    shape()[0].clear()
    assert shape() == [[2, 4]]


def test_unusable_arguments_are_bad_values():
    handler = handler_of(sketch(("Default/Neg-op0",)))
    assert code_of(handler.get_tensor_graph, "Default:0", "graph_0") == "bad_value"
    assert code_of(handler.put, {"graph_1": b"bytes"}) == "bad_value"
    assert code_of(handler.get, {"name": 3}) == "bad_value"
    assert handler.graph_names == ["graph_0"]


def test_a_history_that_would_grow_without_end_is_refused(monkeypatch):
    monkeypatch.setattr("dumpline.compat.mindinsight.display.MAX_HISTORY", 1_000)
    handler = handler_of(sketch(("Default/Neg-op0", 2), ("Default/Abs-op0", 1)))
    assert code_of(handler.get_tensor_history, "Default/Neg-op0", "graph_0", 10**9) == "bad_value"


def test_a_tensor_message_has_upstreams_fields_and_numbers():
    tensor = TensorProto(node_name="a", slot="0", tensor_content=b"\1", dims=[1], data_type="DT_BOOL", finished=True)
    assert tensor.SerializeToString() == b"\x0a\x01a\x12\x010\x1a\x01\x01\x20\x01\x28\x01\x30\x01"
