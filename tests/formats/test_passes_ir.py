"""Reading text graphs, whole and damaged."""

import json
import random

import pytest

from dumpline.errors import BadFile
from dumpline.formats.mindspore.graph_pb import parse_graph
from dumpline.formats.passes.ir import parse_ir
from dumpline.graph.diff import diff
from dumpline.graph.view import GraphView
from dumpline.results.graphs import decode_graph, encode_graph

LOOP = """\
# IR entry: @main_1
# Total subgraphs: 2

%para1_x: <Tensor[Float32], (2, 3)>
%para2_w: <Ref[Tensor[Float16]], (3), ref_key=w, is_parameter>  :  has_default

subgraph @↻body_2(%para3_i) {
  %0(y) = PrimFunc_Mul(%para3_i, $(@main_1:scale)) primitive_attrs: {pads: (I64(1), I64(2)), mode: "a, (b"}
      : (<Tensor[Float32], (2, 3)>, <Tensor[Float16], (3)>) -> (<Tensor[Float32], (2, 3)>)
      # Fullname with scope: (Default/net/Mul-op0)
      # In file /src/train.py:9, 4~10/    net(x)/
      # In file /src/net.py:27, 8~20/    y = i * scale/
  %1(again) = call @↻body_2(%0)
      : (<Tensor[Float32], (2, 3)>) -> (<Tuple[Tensor[Float32],Int64], TupleShape((2, 3), NoShape)>)
  Return(%1)
}

subgraph @main_1() {
  %0(scale) = Load(%para2_w, UMonad[U])
      : (<Ref[Tensor[Float16]], (3)>, <UMonad, NoShape>) -> (<Tensor[Float16], (3)>)
      # Fullname with scope: (Default/Load-op0)
  %1(f) = Partial(@↻body_2, %para1_x)
      # Fullname with scope: (Default/loop/Partial-op0)
  %2(out) = %1[@FuncUnion(@↻body_2)]()
      # Fullname with scope: (7)
  Return(%2)
}
"""


def read(text):
    return parse_ir(text.encode())


def operators(graph):
    """With their arguments. A constant is not spelled alike in the two kinds of file."""
    shown = [kind if kind == "constant" else name for kind, name in zip(graph.kinds, graph.names, strict=True)]
    return [
        (shown[node], graph.op_types[node], [shown[each] for each in graph.inputs[node]])
        for node, kind in enumerate(graph.kinds)
        if kind == "operator"
    ]


def test_calls_loops_and_captured_variables_are_edges():
    graph = read(LOOP)
    assert operators(graph) == [
        ("Default/net/Mul-op0", "Mul", ["@↻body_2:i", "Default/Load-op0"]),
        ("Default/call-op0", "call", ["@↻body_2", "Default/net/Mul-op0"]),
        ("Default/Load-op0", "Load", ["w", "constant"]),
        ("Default/loop/Partial-op0", "Partial", ["@↻body_2", "x"]),
        ("Default/loop/call-op0", "call", ["Default/loop/Partial-op0"]),
    ]
    assert (graph.name, [graph.names[each] for each in graph.results]) == ("main_1", ["Default/loop/call-op0"])
    assert graph.problems == []


def test_types_attributes_and_source_lines_are_read():
    view = GraphView(read(LOOP))
    node = view.node("Mul")
    assert (node.subgraph, node.source) == ("↻body_2", "/src/net.py:27")
    assert node.attributes == {"pads": [1, 2], "mode": "a, (b"}
    assert view.node("w").outputs == (("float16", (3,)),)
    assert view.node("Default/call-op0").outputs == (("float32", (2, 3)), ("int64", ()))


def test_a_file_saved_on_windows_reads_the_same():
    assert operators(parse_ir(LOOP.replace("\n", "\r\n").encode("utf-8-sig"))) == operators(read(LOOP))


@pytest.mark.parametrize("folder", ["save_graphs_1_10", "save_graphs_2_0", "save_graphs_2_10"])
def test_counts_match_the_truth(corpus, folder):
    folder = corpus / "mindspore" / folder
    for name, truth in json.loads((folder / "TRUTH.json").read_text())["files"].items():
        graph = parse_ir((folder / name).read_bytes())
        returns = sum(kind == "subgraph" and len(graph.inputs[node]) for node, kind in enumerate(graph.kinds))
        counts = graph.kinds.count("operator"), graph.kinds.count("subgraph"), returns, graph.problems
        assert counts == (truth["numbered_nodes"], truth["subgraphs"], truth["returns"], []), name


@pytest.mark.parametrize("file", ["1_10/14_validate_0093.ir", "2_0/13_validate_0835.ir", "2_10/21_validate_1049.ir"])
def test_each_release_gives_the_innermost_source_line(corpus, file):
    view = GraphView(parse_ir((corpus / f"mindspore/save_graphs_{file}").read_bytes()))
    forward = [each for each in view.search(type="Mul") if each.name.startswith("Default/")]
    assert {view.node(each.name).source for each in forward} == {"/data/scripts/loops_ir.py:27"}


def test_a_dumps_text_and_protobuf_give_the_same_operators_and_edges(corpus):
    files = sorted(corpus.glob("mindspore/*/rank_*/graphs/*.pb"))
    assert len(files) > 15
    for file in files:
        assert operators(parse_ir(file.with_suffix(".ir").read_bytes())) == operators(parse_graph(file.read_bytes()))


def test_a_passs_text_and_protobuf_give_the_same_operators_and_edges(corpus):
    folder = corpus / "mindspore/save_graphs_2_10"

    def wiring(graph):
        order = [node for node, kind in enumerate(graph.kinds) if kind == "operator"]
        return [
            (graph.op_types[node], [order.index(e) if e in order else graph.kinds[e] for e in graph.inputs[node]])
            for node in order
        ]

    binary = parse_graph((folder / "ms_output_after_opt_16.pb").read_bytes(), saved_pass=True)
    assert wiring(binary) == wiring(parse_ir((folder / "graph_build_16_1889.ir").read_bytes()))


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("Load(%para2_w, UMonad[U])", "Load(%para2_w, UMonad[U)", "line 19 is broken"),
        ("  %1(f) = Partial", "  garbage Partial", "line 22 is broken"),
        ("@↻body_2(%0)", "@↻body_2(%9)", "line 13 reads '%9', which the file does not define"),
        ("@↻body_2(%0)", "@↻body_2(%1)", "has a cycle"),
        ("%2(out)", "%0(out)", "line 24 defines %0 a second time"),
        ("  Return(%2)\n}\n", "", "is cut short in the subgraph that begins at line 18"),
        ("subgraphs: 2", "subgraphs: 3", "holds 2 subgraphs, but its header says 3"),
    ],
)
def test_a_broken_line_is_located_and_the_rest_is_usable(old, new, problem):
    graph = read(LOOP.replace(old, new))
    assert any(problem in each for each in graph.problems), graph.problems
    assert GraphView(graph).node("Mul").source == "/src/net.py:27"


@pytest.mark.parametrize("data", [b"", b"[Actor set]\nactor_name:x\n", bytes(range(256))])
def test_other_text_is_refused(data):
    with pytest.raises(BadFile, match="not a MindSpore text graph"):
        parse_ir(data)


@pytest.mark.parametrize(
    "argument",
    [
        "(" * 20_000 + "1" + ")" * 20_000,
        "[" * 50_000,
        '"' + '", ' * 30_000,
        "$(" * 30_000,
        "9" * 50_000,
        ") = " * 30_000,
    ],
    ids=["nested", "unclosed", "quotes", "captures", "digits", "equals"],
)
def test_a_monstrous_argument_costs_only_its_own_line(argument):
    graph = read(LOOP.replace("UMonad[U])", f"{argument})"))
    assert graph.kinds.count("operator") == 5


def test_mangled_text_is_refused_or_can_be_stored_queried_and_compared():
    chance, whole = random.Random(4), read(LOOP)
    pieces = [*'()[]{}<>%@$:,"#\n\0', "subgraph @", "  Return(", "%para", "\n}\n", "*999999999", "1e99", ""]
    outcomes = set()
    for _ in range(500):
        text = LOOP
        for _ in range(chance.randint(1, 5)):
            at = chance.randrange(len(text) + 1)
            text = text[:at] + chance.choice(pieces) + text[at + chance.choice([0, 1, 5, 80, 900]) :]
        try:
            graph = decode_graph(encode_graph(read(text)), "key")
        except BadFile:
            outcomes.add("refused")
            continue
        outcomes.add("problems" if graph.problems else "clean")
        view = GraphView(graph)
        assert [view.node(name).name for name in graph.names] == graph.names
        assert view.export().startswith("digraph")
        found = diff(whole, graph, ("whole", "mangled"))
        assert len(found.removed) + len(found.changed) + found.unchanged == 5
    assert outcomes == {"refused", "problems", "clean"}
