"""Native queries, on a graph small enough to check by eye and on real ones."""

import pytest

from dumpline.compat.mindinsight import GraphHandler, GraphProto
from dumpline.errors import BadArgument, NodeNotFound
from dumpline.formats.mindspore.graph_pb import parse_graph
from dumpline.graph.view import GraphView
from tests.graph.sketch import chain, parsed, sketch

MATMUL, SQUARE, RELU = "Default/net/fc/MatMul-op0", "Default/net/Mul-op0", "Default/net/act/ReLU-op0"
SUM, GRADIENT, UPDATE = "Default/net/Add-op0", "Gradients/Default/net/act/ReLU-op1", "Default/optimizer-SGD/SGD-op0"


def network(name="kernel_graph_0"):
    proto = sketch(
        (MATMUL, "x", "fc.weight"),
        (SQUARE, 1, 1),
        (RELU, 2, "norm.gamma"),
        (SUM, "cst1", 3, 1),
        (GRADIENT, 4),
        (UPDATE, "fc.weight", "moments.fc.weight", 5, "^4"),
        name=name,
        parameters=["x", "fc.weight", "norm.gamma", "moments.fc.weight", "input_2"],
        constants={"cst1": 7},
    )
    proto.node[0].attribute.add(name="transpose_b", value={"dtype": 1, "bool_val": True})
    proto.node[0].source_address = (
        "# In file /env/site-packages/mindspore/nn/layer/basic.py:600/    x = self.matmul(x, w)/\n"
        "# In file /home/ada/net.py:12, 8~20/    x = self.fc(x)/\n"
    )
    proto.node[1].source_address = "# In file /home/ada/subnet.py:12/    x = x * x/\n"
    return parsed(proto)


@pytest.fixture(scope="module")
def view():
    return GraphView(network())


def names(entries):
    return [entry.name for entry in entries]


def test_a_scope_lists_inner_scopes_then_operators_then_what_they_read(view):
    assert [(each.name, each.kind, each.operators) for each in view.scope("Default/net")] == [
        ("Default/net/fc", "scope", 1),
        ("Default/net/act", "scope", 1),
        (SQUARE, "operator", None),
        (SUM, "operator", None),
        ("cst1", "constant", None),
    ]
    assert [(each.name, each.operators) for each in view.scope()] == [
        ("Default", 5),
        ("Gradients", 1),
        ("input_2", None),
    ]


def test_the_path_leads_down_to_a_node(view):
    assert names(view.path("MatMul")) == ["Default", "Default/net", "Default/net/fc", MATMUL]


def test_a_node_has_its_type_attributes_shapes_and_stack(view):
    node = view.node(MATMUL)
    assert (node.type, node.attributes, node.outputs) == ("MatMul", {"transpose_b": True}, (("float32", (2, 4)),))
    assert node.source == "/home/ada/net.py:12"
    assert [(frame.line, frame.code) for frame in node.stack] == [
        (600, "x = self.matmul(x, w)"),
        (12, "x = self.fc(x)"),
    ]
    assert view.node("cst1").attributes == {"value": 7}


def test_edges_keep_their_position_repeats_and_kind(view):
    assert names(view.node(SQUARE).inputs) == [MATMUL, MATMUL]
    assert names(view.node(SUM).inputs) == ["cst1", RELU, MATMUL]
    assert [(each.name, each.position) for each in view.node(MATMUL).consumers] == [(SQUARE, 0), (SQUARE, 1), (SUM, 2)]
    assert [each.control for each in view.node(UPDATE).inputs] == [False, False, False, True]


def test_a_weight_is_one_node_however_many_scopes_read_it(view):
    assert names(view.node("fc.weight").consumers) == [MATMUL, UPDATE]
    assert view.node("Default/optimizer-SGD/fc.weight") == view.node("Default/net/fc/fc.weight")


@pytest.mark.parametrize(
    ("criteria", "found"),
    [
        ({"text": "mul"}, [MATMUL, SQUARE]),
        ({"text": "net/ACT"}, [RELU, GRADIENT]),
        ({"text": "."}, ["fc.weight", "norm.gamma", "moments.fc.weight"]),
        ({"regex": r"/(Add|Mul)-op\d$"}, [SQUARE, SUM]),
        ({"type": "mul"}, [SQUARE]),
        ({"category": "weight"}, ["fc.weight", "norm.gamma"]),
        ({"category": "optimizer"}, ["moments.fc.weight"]),
        ({"category": "gradient"}, [GRADIENT]),
        ({"category": "activation"}, [RELU]),
        ({"source": "net.py:12"}, [MATMUL]),
        ({"source": "layer/basic.py"}, [MATMUL]),
        ({"source": "net.py:1"}, []),
        ({"type": "ReLU", "scope": "Default"}, [RELU]),
    ],
)
def test_search_finds_exactly_the_nodes_that_meet_the_criteria(view, criteria, found):

    assert names(view.search(**criteria)) == found


def test_pages_join_up_across_graphs():
    view = GraphView({"a": network(), "b": network()})
    pages = [view.search("-op", offset=offset, limit=5) for offset in (0, 5, 10, 15)]
    assert [(page.total, len(page)) for page in pages] == [(12, 5), (12, 5), (12, 2), (12, 0)]
    assert [entry for page in pages for entry in page] == list(view.search("-op", limit=None))


def test_walks_give_each_node_once_at_its_shortest_distance(view):
    def distances(page):
        return {entry.name: entry.distance for entry in page}

    assert distances(view.neighbours(RELU)) == {SQUARE: -1, "norm.gamma": -1, SUM: 1}
    assert distances(view.descendants(MATMUL)) == {SQUARE: 1, SUM: 1, RELU: 2, GRADIENT: 2, UPDATE: 2}
    assert distances(view.ancestors(SQUARE)) == {MATMUL: -1, "x": -2, "fc.weight": -2}
    assert distances(view.ancestors(SQUARE, 0)) == {}


def test_skip_connections_do_not_multiply_a_walk():
    ladder = sketch(
        ("Default/Add-op0",), ("Default/Add-op1", 1), *((f"Default/Add-op{n}", n, n - 1) for n in range(2, 200))
    )
    page = GraphView(parsed(ladder)).ancestors("Add-op199", limit=10)
    assert (page.total, len(page)) == (199, 10)


def test_a_long_chain_needs_no_recursion():
    view = GraphView(parsed(chain(5_000)))
    assert view.descendants("Default/Neg-op0", limit=None).items[-1].distance == 4_999
    assert view.step(backward=True).name == "Default/Neg-op4999"


def test_scopes_past_the_depth_limit_are_still_reachable():
    name = "s/" * 3_000 + "Neg-op0"
    view = GraphView(parsed(sketch((name,))))
    path = view.path(name)
    assert len(path) == 66
    assert names(view.scope(path[-2].name)) == [name]


def test_stepping_visits_every_node_of_every_graph_once_both_ways():
    view = GraphView({"a": network(), "b": network()})

    def walk(backward):
        entries = [view.step(backward=backward)]
        while entry := view.step(f"{entries[-1].graph}/{entries[-1].name}", backward=backward):
            entries.append(entry)
        return entries

    forward = walk(False)
    assert names(forward[:5]) == [MATMUL, "x", "fc.weight", SQUARE, SUM]
    assert len(set(forward)) == len(forward) == 24
    assert walk(True) == forward[::-1]


def test_equal_names_in_two_graphs_are_told_apart_by_the_graph():
    view = GraphView({"a": network(), "b": network()})
    assert view.node(f"b/{MATMUL}").graph == view.node("b/MatMul").graph == "b"
    assert {entry.graph for entry in view.scope("a")} == {"a"}
    with pytest.raises(NodeNotFound, match=f"a/{MATMUL}\n  b/{MATMUL}"):
        view.node(MATMUL)


@pytest.mark.parametrize("query", ["node", "path", "scope", "neighbours", "ancestors", "descendants", "step", "export"])
def test_a_missing_name_is_always_the_same_error(view, query):
    with pytest.raises(NodeNotFound, match="'Softmax-op9'"):
        getattr(view, query)("Softmax-op9")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"regex": "("}, "cannot be used"),
        ({"regex": "a" * 1_001}, "limit is 1,000"),
        ({"category": "weights"}, "Choose from: weight"),
        ({"source": ":4"}, "names no file"),
        ({"limit": -1}, "negative"),
    ],
)
def test_a_bad_search_says_what_is_wrong(view, arguments, message):
    with pytest.raises(BadArgument, match=message):
        view.search(**arguments)


def test_a_pattern_that_would_backtrack_for_ever_is_answered():
    assert GraphView(parsed(sketch(("a" * 200 + "-op0",)))).search(regex="(a+)+$").total == 0


@pytest.mark.parametrize("file", ["lenet.pb", "corners.pb"])
def test_every_name_that_mindinsight_displays_finds_its_node(corpus, file):
    data = (corpus / "mindinsight" / file).read_bytes()
    view, handler = GraphView(parse_graph(data)), GraphHandler()
    handler.put({"graph": GraphProto.FromString(data)})
    waiting, leaves = [""], 0
    while waiting:
        for record in handler.get({"name": waiting.pop()})["graph"]["nodes"]:
            if record["type"].endswith("_scope"):
                waiting.append(record["name"])
                assert view.scope(record["name"]).total > 0
            else:
                leaves += 1
                assert view.node(record["name"]).type == record["type"]
    assert leaves > 20


def test_lenet_has_one_node_per_parameter_and_scopes_match_by_prefix(corpus):
    view = GraphView(parse_graph((corpus / "mindinsight/lenet.pb").read_bytes()))
    assert view.search(category="parameter").total == 20
    operators = [each for each in view.search(scope="Default", limit=None) if each.kind == "operator"]
    assert operators and all(each.name.startswith("Default/") for each in operators)


@pytest.mark.parametrize("dump", ["nan", "v2_0", "v1_10"])
def test_a_real_graph_leads_from_a_source_line_to_its_operator(corpus, dump):
    file = corpus / "mindspore" / dump / "rank_0/graphs/ms_output_trace_code_graph_0.pb"
    view = GraphView(parse_graph(file.read_bytes()))
    (log,) = view.search(source="convnet.py:45", type="Log")
    assert view.node(log.name).source == "/data/scripts/convnet.py:45"
    weights = names(view.search(category="weight"))
    assert {"conv1.weight", "fc2.bias"} <= set(weights)
    assert not any(name.startswith(("moments", "learning_rate")) for name in weights)
