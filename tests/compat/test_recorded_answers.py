"""Every answer that was recorded from MindInsight."""

import gzip
import json

import pytest

from dumpline.compat.mindinsight import DebuggerError, GraphHandler, GraphProto
from dumpline.formats.mindspore.graph_pb import parse_graph
from dumpline.results.graphs import decode_graph, encode_graph

FILES = {"cases.json": 95, "answers-lenet.json.gz": 1790, "answers-corners.json.gz": 418, "answers-mixed.json.gz": 1552}


def stored(data):
    return decode_graph(encode_graph(parse_graph(data)), "graph")


def load(folder, file):
    data = (folder / file).read_bytes()
    return json.loads(gzip.decompress(data) if file.endswith(".gz") else data)


def handler_for(folder, setup, read):
    handler = GraphHandler()
    if isinstance(setup, str):
        handler.put(read((folder / setup).read_bytes()))
    elif setup:
        handler.put({name: read((folder / file).read_bytes()) for name, file in setup.items()})
    return handler


def plain(value):
    if hasattr(value, "_asdict"):
        return value._asdict()
    return [plain(each) for each in value] if isinstance(value, list) else value


def outcome(handler, case):
    try:
        member = getattr(handler, case["method"])
        answer = member(*case["args"]) if callable(member) else member
    except DebuggerError as error:
        return "error", error.code
    # As text, so that 0 is not taken for false.
    return "answer", json.dumps(plain(answer), sort_keys=True)


def expected(folder, case):
    if "expect_error" in case:
        return "error", case["expect_error"]
    answer = load(folder, case["expect_file"]) if "expect_file" in case else case["expect"]
    return "answer", json.dumps(answer, sort_keys=True)


@pytest.mark.parametrize("read", [GraphProto.FromString, stored], ids=["put", "stored"])
@pytest.mark.parametrize("file", FILES)
def test_every_recorded_case_gets_mindinsights_answer(corpus, file, read):
    folder = corpus / "mindinsight"
    recorded = load(folder, file)
    handlers = {name: handler_for(folder, setup, read) for name, setup in recorded["setups"].items()}
    wrong = [
        (case["setup"], case["method"], case["args"])
        for case in recorded["cases"]
        if outcome(handlers[case["setup"]], case) != expected(folder, case)
    ]
    assert wrong == []
    assert len(recorded["cases"]) == FILES[file]


@pytest.mark.parametrize("file", ["answers-lenet.json.gz", "answers-corners.json.gz"])
def test_stepping_follows_the_recorded_breadth_first_order(corpus, file):
    recorded = load(corpus / "mindinsight", file)
    (setup,) = recorded["setups"].values()
    handler = handler_for(corpus / "mindinsight", setup, GraphProto.FromString)
    order = [handler.get_node_by_bfs_order()]
    while name := handler.get_node_by_bfs_order(order[-1]):
        order.append(name)
    assert order == recorded["bfs_order"]
