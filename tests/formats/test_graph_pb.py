"""Reading `.pb` graphs, whole and damaged, and keeping them in a store."""

import dataclasses
import random
import subprocess
import sys
from importlib.resources import files

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from dumpline.compat.mindinsight import GraphHandler
from dumpline.errors import BadFile, StoreError
from dumpline.formats.mindspore.graph_pb import parse_graph
from dumpline.formats.mindspore.schema import message_class
from dumpline.graph.view import GraphView
from dumpline.results.graphs import decode_graph, encode_graph
from tests.graph.sketch import chain, parsed, sketch


def small():
    operators = [("Default/a/Mul-op0", "w", "cst1"), ("Default/b/Add-op0", 1, "^1"), ("Default/Neg-op0", 2)]
    proto = sketch(*operators, parameters=["w"], constants={"cst1": 3})
    proto.node[0].source_address = "In file /src/net.py:3/y = w * 3/"
    proto.node[1].attribute.add(name="axes", value={"dtype": 31, "values": [{"dtype": 5, "int_val": -1}]})
    proto.outputs.add(name="3")
    return proto


def as_model(proto):
    model = message_class("ModelProto")(ir_version=1)
    model.graph.MergeFromString(proto.SerializeToString())
    return model


def test_the_compiled_descriptor_matches_the_proto_file(tmp_path):
    folder = files("dumpline.formats.mindspore")
    command = ["-m", "grpc_tools.protoc", f"-I{folder}", f"-o{tmp_path}/fresh.desc", "debug_graph.proto"]
    subprocess.run([sys.executable, *command], check=True)
    fresh, kept = (path.read_bytes() for path in (tmp_path / "fresh.desc", folder / "debug_graph.desc"))
    assert FileDescriptorSet.FromString(fresh) == FileDescriptorSet.FromString(kept)


def test_a_model_and_a_bare_graph_read_alike():
    graph = parsed(as_model(small()))
    assert dataclasses.asdict(graph) == dataclasses.asdict(parsed(small()))
    assert (graph.inputs, graph.results, graph.problems) == ([(), (), (0, 1), (2, 2), (3,)], [4], [])


def test_a_stored_graph_reads_back_equal():
    graph = parsed(small())
    assert dataclasses.asdict(decode_graph(encode_graph(graph), "key")) == dataclasses.asdict(graph)


def test_a_damaged_stored_graph_is_named():
    with pytest.raises(StoreError, match="graphs/abc in the store is damaged"):
        decode_graph(encode_graph(parsed(small()))[:-20], "graphs/abc")


def test_a_cut_off_model_says_where_it_ends():
    data = as_model(small()).SerializeToString()
    for size in range(6, len(data)):
        with pytest.raises(BadFile, match=f"is cut short.* it has {size} bytes, but the field at byte 2 needs"):
            parse_graph(data[:size])


@pytest.mark.parametrize(
    "data",
    [b"", b"\0" * 64, b"\x89PNG\r\n\x1a\n" + bytes(range(200)), b"<html>Not found</html>", b"\x0a\x03abc\x12\x01z"],
)
def test_a_foreign_file_is_refused(data):
    with pytest.raises(BadFile, match="not a MindSpore graph"):
        parse_graph(data)


@pytest.mark.parametrize("folder", ["save_graphs_1_10", "save_graphs_2_0", "save_graphs_2_10"])
def test_a_mindir_export_is_not_taken_for_a_graph(corpus, folder):
    with pytest.raises(BadFile, match="not a MindSpore graph"):
        parse_graph((corpus / "mindspore" / folder / "nested_loops.mindir").read_bytes())


def test_values_nested_past_the_limit_are_refused_with_their_node():
    proto = small()
    value = proto.node[2].attribute.add(name="deep").value
    for _ in range(150):
        value = value.values.add()
    with pytest.raises(BadFile, match="values of '3' are broken"):
        parsed(proto)


def test_unknown_enum_values_leave_the_rest_usable():
    model = as_model(small())
    model.graph.node[0].output_type.tensor_type.elem_type = 99
    model.graph.node[1].input[0].type = 7
    graph = parsed(model)
    assert (graph.outputs[2], graph.inputs[3]) == ((("", (2, 4)),), (2, 2))
    handler = GraphHandler()
    handler.put({"g": model.graph})
    edges = handler.get({"name": "Default/b"})["graph"]["nodes"][0]["input"]
    assert edges["Default/a/Mul-op0"]["data_type"] == "DT_TENSOR[99]"


def test_a_dangling_input_is_listed_and_keeps_its_position():
    graph = parsed(sketch(("Default/Neg-op0",), ("Default/Sub-op0", "gone", 1)))
    assert graph.problems == ["has a dangling input: 'Default/Sub-op0' reads 'gone', which it does not define"]
    assert [edge.name for edge in GraphView(graph).node("Sub").inputs] == [None, "Default/Neg-op0"]


def test_a_long_cycle_is_listed_and_can_be_walked():
    proto = chain(3_000)
    proto.node[0].input.add(name="3000")
    graph = parsed(proto)
    assert ["has a cycle" in problem for problem in graph.problems] == [True]
    assert GraphView(graph).ancestors("Default/Neg-op0").total == 2_999


def test_nodes_with_one_name_are_all_kept():
    graph = parsed(sketch(("Default/Neg-op0",), ("Default/Neg-op0", 1), ("Default/Neg-op0(2)", 2)))
    assert graph.names == ["Default/Neg-op0", "Default/Neg-op0(3)", "Default/Neg-op0(2)"]
    assert "has several nodes named 'Default/Neg-op0'" in graph.problems[0]


def test_a_flood_of_problems_is_counted_and_not_listed():
    graph = parsed(sketch(*((f"Default/Neg-op{number}", "gone") for number in range(500))))
    assert (len(graph.problems), graph.problems[-1]) == (21, "has 480 more problems")


def test_a_call_in_a_saved_pass_is_an_empty_entry_that_others_refer_to(corpus):
    graph = parse_graph((corpus / "mindspore/save_graphs_2_10/ms_output_optimize.pb").read_bytes(), saved_pass=True)
    assert "call" in graph.op_types
    assert graph.problems == []


def test_a_mangled_file_is_refused_or_can_be_stored_and_queried():
    original, chance = as_model(small()).SerializeToString(), random.Random(4)
    outcomes = set()
    for _ in range(600):
        data = bytearray(original)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.choice([0, 1, 10, 47, 255, chance.randrange(256)])
        try:
            graph = parse_graph(bytes(data))
        except BadFile:
            outcomes.add("refused")
            continue
        outcomes.add("problems" if graph.problems else "clean")
        graph = decode_graph(encode_graph(graph), "key")
        view, handler = GraphView(graph), GraphHandler()
        assert [view.node(name).name for name in graph.names] == graph.names
        assert view.export().startswith("digraph")
        handler.put({"g": graph})
        for leaf in handler.search_nodes({"node_category": "tensor"})["nodes"]:
            assert handler.get({"name": leaf["name"], "single_node": True})["graph"]["nodes"]
            assert handler.get({"name": leaf["name"]})["graph"]["nodes"] is not None
    assert outcomes == {"refused", "problems", "clean"}
