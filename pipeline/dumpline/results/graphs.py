"""A parsed graph as one Parquet object.

It has one row, whose cells are lists. A column with few distinct values, such as the source stacks, is held as those
values and a code per node, so that nodes share them again when the graph is read back.
"""

import json
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from dumpline.graph.columns import coded
from dumpline.graph.model import OPERATOR, SUBGRAPH, Graph, TensorType
from dumpline.results.parquet import from_parquet, to_parquet

_TEXT, _BYTES, _NUMBER = pa.large_string(), pa.large_binary(), pa.int32()
_PLAIN = {"names": _TEXT, "ids": _TEXT, "problems": _TEXT, "results": _NUMBER, "unnamed": _NUMBER}
_CODED = {
    "kinds": _TEXT,
    "op_types": _TEXT,
    "outputs": _TEXT,
    "attributes": _TEXT,
    "stacks": _TEXT,
    "scopes": _TEXT,
    "owners": _TEXT,
    "declarations": _BYTES,
    "roles": _TEXT,
}
_EDGES = ("controls", "inferred")


class Outline(NamedTuple):
    name: str
    operators: int
    subgraphs: int


def encode_graph(graph: Graph) -> bytes:
    cells = {name: pa.array(getattr(graph, name), kind) for name, kind in _PLAIN.items()}
    for name, kind in _CODED.items():
        values, codes = coded(getattr(graph, name))
        cells[name] = pa.array(list(map(json.dumps, values)) if name == "outputs" else values, kind)
        cells[f"{name}_codes"] = pa.array(codes, _NUMBER)
    cells["name"] = pa.array([graph.name], _TEXT)
    cells["input_counts"] = pa.array(list(map(len, graph.inputs)), _NUMBER)
    cells["inputs"] = pa.array(list(chain.from_iterable(graph.inputs)), _NUMBER)
    for name in _EDGES:
        cells[name] = pa.array(list(chain.from_iterable(sorted(getattr(graph, name)))), _NUMBER)
    row = {name: pa.LargeListArray.from_arrays([0, len(cell)], cell) for name, cell in cells.items()}
    return to_parquet(pa.table(row), repeating=[])


def decode_graph(data: bytes, key: str) -> Graph:
    cell = partial(_cell, from_parquet(data, key))
    columns: dict[str, Any] = {name: cell(name) for name in _PLAIN}
    for name in _CODED:
        values = list(map(_types, cell(name))) if name == "outputs" else cell(name)
        columns[name] = list(map(values.__getitem__, cell(f"{name}_codes")))
    flat = tuple(cell("inputs"))
    edges: dict[str, Any] = {name: set(zip(cell(name)[::2], cell(name)[1::2], strict=True)) for name in _EDGES}
    return Graph(
        cell("name")[0],
        inputs=[flat[start:end] for start, end in pairwise(accumulate(cell("input_counts"), initial=0))],
        **edges,
        **columns,
    )


def decode_outline(data: bytes, key: str) -> Outline:
    """Far quicker than decoding the whole graph."""
    cell = partial(_cell, from_parquet(data, key, ["name", "kinds", "kinds_codes"]))
    counts = {kind: cell("kinds_codes").count(code) for code, kind in enumerate(cell("kinds"))}
    return Outline(cell("name")[0], counts.get(OPERATOR, 0), counts.get(SUBGRAPH, 0))


def _cell(table: pa.Table, name: str) -> list[Any]:
    values: list[Any] = table[name][0].values.to_numpy(zero_copy_only=False).tolist()
    return values


def _types(text: str) -> tuple[TensorType, ...]:
    return tuple(TensorType(dtype, tuple(shape)) for dtype, shape in json.loads(text))
