"""Graphs of functions that are called with a tuple, whose elements MindSpore doesn't declare."""

import pytest

from dumpline.formats.mindspore.declarations import TENSOR, TUPLE
from dumpline.formats.mindspore.graph_pb import parse_graph
from dumpline.formats.mindspore.schema import message_class
from dumpline.graph.dataflow import Dataflow


def parsed(elements, *, is_tuple=True):
    model = message_class("ModelProto")(ir_version=1)
    declared = model.graph.parameters.add(name="success").type
    declared.data_type = TUPLE if is_tuple else TENSOR
    for _ in elements if is_tuple else ():
        declared.sequence_type.elem_types.add(data_type=TENSOR)
    model.graph.const_vals.add(key="cst1").value.int_val = 1
    for name, op_type, inputs in ("1", "MakeTuple", elements), ("2", "TupleGetItem", ["1", "cst1"]), ("3", "Neg", "2"):
        node = model.graph.node.add(name=name, op_type=op_type, full_name=f"Default/{op_type}-op0")
        node.output_type.data_type, node.output_type.tensor_type.elem_type = TENSOR, 11
        node.output_type.tensor_type.shape.dim.add(size=8)
        for source in inputs:
            node.input.add(name=source)
    return parse_graph(model.SerializeToString())


@pytest.mark.parametrize("elements", [["success", "success"], ["Parameter_22", "Parameter_23"]])
def test_each_element_is_an_input_of_its_own(elements):
    graph = parsed(elements)
    dataflow = Dataflow(graph)
    [(_, (source, _))] = dataflow.feeds(graph.positions["Default/Neg-op0"])
    assert (graph.problems, graph.names[source], dataflow.roles[source]) == ([], "argument_0[1]", "input")
    assert graph.outputs[source] == (("float32", (8,)),)


def test_other_undefined_inputs_still_dangle():
    assert ["reads '7'" in problem for problem in parsed(["success", "7"]).problems] == [True]
    assert ["dangling" in problem for problem in parsed(["success", "gone"], is_tuple=False).problems] == [True]
