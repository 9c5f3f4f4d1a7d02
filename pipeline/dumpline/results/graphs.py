"""A parsed graph as one Parquet object."""

import json

import pyarrow as pa

from dumpline.graph.model import Graph, TensorType
from dumpline.results.parquet import from_parquet, to_parquet

_SCHEMA = pa.schema(
    [
        ("name", pa.string()),
        ("kind", pa.string()),
        ("op_type", pa.string()),
        ("inputs", pa.list_(pa.int32())),
        ("outputs", pa.string()),
        ("attributes", pa.string()),
        ("stack", pa.string()),
    ]
)


def encode_graph(graph: Graph) -> bytes:
    spelled = {types: json.dumps(types) for types in set(graph.outputs)}
    outputs = [spelled[types] for types in graph.outputs]
    columns = [graph.names, graph.kinds, graph.op_types, graph.inputs, outputs, graph.attributes, graph.stacks]
    about = {"graph": json.dumps({"name": graph.name, "results": graph.results})}
    return to_parquet(pa.table(columns, schema=_SCHEMA.with_metadata(about)), repeating=_SCHEMA.names[1:])


def decode_graph(data: bytes, key: str) -> Graph:
    table = from_parquet(data, key)
    about = json.loads(table.schema.metadata[b"graph"])
    names, kinds, op_types, inputs, outputs, attributes, stacks = (column.to_pylist() for column in table.columns)
    types = {text: tuple(TensorType(dtype, tuple(shape)) for dtype, shape in json.loads(text)) for text in set(outputs)}
    return Graph(
        about["name"],
        names,
        kinds,
        op_types,
        list(map(tuple, inputs)),
        [types[text] for text in outputs],
        attributes,
        stacks,
        about["results"],
    )
