"""Building and querying a graph of 100,000 operators beside MindInsight, and loading one of a million.

Each side runs in a process of its own. MINDINSIGHT_PYTHON names an interpreter that has mindinsight==2.3.1; without
it, one is installed in a temporary environment. That interpreter runs this file too, so Dumpline is imported late.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

OPERATORS, MANY_OPERATORS = 100_000, 1_000_000
GRAPH = "kernel_graph_0"
CELLS = ("query-Dense", "key-Dense", "value-Dense", "projection-Dense", "norm-LayerNorm")
TYPES = ("MatMul", "BiasAdd", "Cast", "Reshape", "Mul", "Mul", "Mul", "Mul", "Mul", "GeLU")
LAYERS = range(7, 2_000, 200)
"""Each query is asked once about each of these, so that no answer comes from a cache."""

Row = tuple[str, float, str, bool]


def run() -> list[Row]:
    """What was measured, the ratio, its target, and whether that was met."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small, large = write_graph(folder, OPERATORS), write_graph(folder, MANY_OPERATORS)
        theirs = _probe(os.environ.get("MINDINSIGHT_PYTHON") or _install(folder), "mindinsight", small)
        ours = _probe(sys.executable, "compat", small)
        native, many = _probe(sys.executable, "native", small), _probe(sys.executable, "native", large)

    def faster(what: str, key: str, side: dict[str, float], target: int) -> Row:
        ratio = theirs[key] / side[key]
        return f"{what}, against MindInsight", ratio, f"at least {target}x", ratio >= target

    def below(what: str, ratio: float, target: float) -> Row:
        return what, ratio, f"under {target}x", ratio < target

    rows = []
    for name, side in (("GraphHandler", ours), ("Native", native)):
        rows += [
            faster(f"{name}: build 100,000 operators", "build", side, 10),
            below(f"{name}: peak memory, against MindInsight", side["memory"] / theirs["memory"], 0.5),
            faster(f"{name}: list a scope", "listing", side, 10),
            faster(f"{name}: look up a node with its path", "lookup", side, 10),
            faster(f"{name}: search by text", "search", side, 3),
        ]
    growth = many["build"] / native["build"] * OPERATORS / MANY_OPERATORS
    return [
        *rows,
        below("Time per operator to build a million, against 100,000", growth, 1.5),
        below("Time to reopen a stored graph, against parsing its file", native["reopen"] / native["parse"], 1),
    ]


def write_graph(folder: Path, operators: int) -> Path:
    """A chain of layers of 50 operators, with weights, constants, skip connections and source lines."""
    from dumpline.compat.mindinsight import GraphProto

    def declare(proto: Any, *sizes: int) -> None:
        proto.data_type, proto.tensor_type.elem_type = 14, 11
        for size in sizes:
            proto.tensor_type.shape.dim.add(size=size)

    path = folder / f"{operators}.pb"
    with path.open("wb") as file:
        # Encoded messages that are joined end to end read as one.
        for layer in range(operators // (len(CELLS) * len(TYPES))):
            graph = GraphProto(name=GRAPH)
            graph.const_vals.add(key=f"cst{layer}", value={"dtype": 5, "int_val": layer})
            for place, cell in enumerate(CELLS):
                weight = f"layers.{layer}.{cell.partition('-')[0]}.weight"
                declare(graph.parameters.add(name=weight).type, 1024, 1024)
                for offset, op_type in enumerate(TYPES):
                    number = (layer * len(CELLS) + place) * len(TYPES) + offset + 1
                    scope = _scope(layer, cell)
                    node = graph.node.add(name=str(number), op_type=op_type, scope=scope)
                    node.full_name = f"{scope}/{op_type}-op{number}"
                    node.source_address = f"In file /src/net.py:{place * 20 + offset + 1}/    x = self.step(x)/\n"
                    second = {0: weight, 3: f"cst{layer}", 4: str(max(number - 12, 1))}.get(offset)
                    for name in filter(None, [number > 1 and str(number - 1), second]):
                        node.input.add(name=name)
                    node.attribute.add(name="transpose_b", value={"dtype": 1, "bool_val": bool(offset % 2)})
                    node.attribute.add(name="format", value={"dtype": 13, "str_val": "NCHW"})
                    declare(node.output_type, 8, 512, 1024)
            file.write(graph.SerializeToString())
    return path


def _scope(layer: int, cell: str = CELLS[0]) -> str:
    return f"Default/network-Model/{layer // 40}-Stage/{layer}-Layer/{cell}"


def _node(layer: int) -> str:
    return f"{_scope(layer)}/MatMul-op{layer * len(CELLS) * len(TYPES) + 1}"


def _install(folder: Path) -> str:
    python = str(folder / "mindinsight/bin/python")
    subprocess.run([sys.executable, "-m", "venv", folder / "mindinsight"], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "mindinsight==2.3.1"], check=True)
    return python


def _probe(python: str, side: str, path: Path) -> dict[str, float]:
    # MindInsight makes a workspace in the home folder when it is imported.
    environment = os.environ | {"MINDINSIGHT_WORKSPACE": str(path.parent / "workspace")}
    done = subprocess.run([python, __file__, side, path], env=environment, check=True, stdout=subprocess.PIPE)
    figures: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    print(f"{side}, {path.stem} operators:", *(f"{key} {value:.3g}" for key, value in figures.items()), file=sys.stderr)
    return figures


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """In processor time, so that other work on the machine slows neither side alone."""
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def _median(query: Callable[[int], object]) -> float:
    timings = [_timed(partial(query, layer)) for layer in LAYERS]
    assert all(answer for _, answer in timings)
    return sorted(seconds for seconds, _ in timings)[len(timings) // 2]


def _megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def _measure_handler(handler: Any, proto: Any) -> dict[str, float]:
    """The same calls on either GraphHandler. Building begins with a parsed message and ends with a first listing."""
    return {
        "build": _timed(lambda: (handler.put({GRAPH: proto}), handler.get()))[0],
        "listing": _median(lambda layer: handler.get({"name": _scope(layer)})["graph"]["nodes"]),
        "lookup": _median(lambda layer: handler.get({"name": _node(layer), "single_node": True})["graph"]["children"]),
        "search": _median(lambda layer: handler.search_nodes({"name": f"layers.{layer}."})["nodes"]),
        "memory": _megabytes(),
    }


def _measure_native(data: bytes) -> dict[str, float]:
    """Building begins with the file's bytes and ends with a first listing."""
    from dumpline.formats.mindspore.graph_pb import parse_graph
    from dumpline.graph.view import GraphView

    parse, graph = _timed(lambda: parse_graph(data))
    view = GraphView(graph)
    figures = {
        "parse": parse,
        "build": parse + _timed(view.scope)[0],
        "listing": _median(lambda layer: view.scope(_scope(layer))),
        "lookup": _median(lambda layer: [view.node(_node(layer)), *view.path(_node(layer))]),
        "search": _median(lambda layer: view.search(f"layers.{layer}.")),
        "memory": _megabytes(),
    }
    from dumpline.results.graphs import decode_graph, encode_graph

    stored = encode_graph(graph)
    return figures | {"reopen": _timed(lambda: decode_graph(stored, "graph"))[0]}


def _measure(side: str, path: Path) -> dict[str, float]:
    if side == "native":
        return _measure_native(path.read_bytes())
    if side == "compat":
        from dumpline.compat.mindinsight import GraphHandler, GraphProto
    else:
        from mindinsight.debugger.stream_handler.graph_handler import GraphHandler
        from mindinsight.domain.graph.proto.ms_graph_pb2 import GraphProto
    return _measure_handler(GraphHandler(), GraphProto.FromString(path.read_bytes()))


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(_measure(sys.argv[1], Path(sys.argv[2]))))
    else:
        for what, ratio, target, met in run():
            print(f"{what:<65} {ratio:8.2f}x  {target:<13} {'met' if met else 'MISSED'}")
