"""Reading a recorded step. The job measured its tensors, so no values are read."""

import json
import posixpath
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dumpline.blobs.source import Source
from dumpline.errors import BadFile
from dumpline.formats.contract import Item
from dumpline.formats.failures import cut_short, problem_of, read_within
from dumpline.formats.payload import layout_of
from dumpline.formats.placement import Placement, ReadRange
from dumpline.formats.plain.containers import place_in_safetensors
from dumpline.formats.recorded import layout
from dumpline.formats.recorded.graphs import parse_graph
from dumpline.formats.recorded.steps import UNKNOWN, Step, decode_step
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.model import Graph
from dumpline.kernel.record import COUNTS, VALUES
from dumpline.model.artifacts import Artifact
from dumpline.model.tensors import Batch, Caveat, Identity, Role
from dumpline.model.verdict import Problem

_FROM_NODES = ("weight", "state", "buffer", "frozen", "sharded", "loss", "recomputed", "forward")
"""The attributes of a node that its rows repeat in their details."""


def read_graph(artifact: Artifact, source: Source) -> Graph:
    path = artifact.files.paths[0]
    graph = parse_graph(_whole(source, path, artifact.files.sizes[0]))
    graph.name = posixpath.basename(path).removesuffix(".json")
    return graph


def read_part(artifact: Artifact, source: Source, graphs: Mapping[str, Dataflow]) -> Iterator[Item]:
    path = artifact.files.paths[0]
    named = layout.STEP_FILE.fullmatch(posixpath.basename(path))
    assert named
    try:
        step = decode_step(_whole(source, path, artifact.files.sizes[0]))
        files = list(_value_files(artifact, int(named[1]), step.document.files))
        paths = [each if isinstance(each, str) else None for each in files]
        columns = _identities(step, named[2] or "", graphs.get(named[2])) | _statistics(step, paths)
    except (BadFile, OSError) as error:
        yield problem_of(path, error)
        return
    if len(columns["node"]):
        yield Batch(columns)
    yield from (each for each in files if isinstance(each, Problem))
    yield from (Problem(path, reason) for reason in step.document.problems)
    yield from map(Caveat, step.document.caveats)
    yield from filter(None, [step.document.totals])


def place_tensor(artifact: Artifact, file: int, node: str, repeat: int, read: ReadRange, size: int) -> Placement:
    try:
        name, dtype, shape = _index(read, size)[node][repeat]
        wanted = layout_of(dtype, tuple(shape))
    except (ValueError, TypeError, KeyError, IndexError, RecursionError):
        raise BadFile(f"has no tensor {node!r}") from None
    return place_in_safetensors(read, size, name)._replace(layout=wanted)


@lru_cache(maxsize=4)  # by the open file, of which a comparison or a watchpoint reads most tensors
def _index(read: ReadRange, size: int) -> Any:
    index = place_in_safetensors(read, size, layout.VALUES_INDEX)
    return json.loads(index.read(0, min(size, index.layout.nbytes)))


def _whole(source: Source, path: str, size: int) -> bytes:
    if not size:
        raise BadFile("is empty")
    return read_within(source, path, size, layout.MAX_DOCUMENT_BYTES)


def _value_files(artifact: Artifact, step: int, sizes: list[int]) -> Iterator[str | Problem]:
    listed = dict(zip(artifact.files.paths, artifact.files.sizes, strict=True))
    for number, size in enumerate(sizes):
        path = f"{posixpath.dirname(artifact.files.paths[0])}/{layout.values_name(step, number)}"
        if path not in listed:
            yield Problem(path, "is missing, so some of the step's tensors have only their statistics")
        else:
            yield path if listed[path] >= size else problem_of(path, cut_short(listed[path], size))


class _Described(NamedTuple):
    place: int
    name: str
    key: str
    occurrence: int
    details: dict[str, Any]
    text: str


_LOGGED = _Described(-1, "", "", 0, {"logged": True}, '{"logged": true}')


@lru_cache(maxsize=4)
def _nodes(graph: Graph) -> list[_Described]:
    """In the order of the graph's file."""
    nodes = []
    for place in (place for place, number in enumerate(graph.ids) if number):
        name, occurrence = graph.row_name(place)
        attributes = graph.attributes_of(place)
        details = {key: attributes[key] for key in _FROM_NODES if key in attributes}
        if graph.roles[place] in ("input", "activation", "gradient"):
            details["micro_batch"] = occurrence
        nodes.append(_Described(place, name, graph.row_key(place), occurrence, details, json.dumps(details)))
    return nodes


def _identities(step: Step, graph_name: str, flow: Dataflow | None) -> dict[str, Any]:
    places = step.arrays["rows"][:, :3].astype(np.int32).tobytes()
    columns, nodes = _named(graph_name, flow, places, tuple(step.document.logged))
    details = [node.text for node in nodes]
    for row, own in step.document.details.items():
        if own and 0 <= row < len(nodes):
            details[row] = json.dumps(nodes[row].details | own)
    return columns | {"details": details}


@lru_cache(maxsize=4)  # most steps have the same rows
def _named(
    graph_name: str, flow: Dataflow | None, places: bytes, logged: tuple[tuple[str, Role, int], ...]
) -> tuple[dict[str, pa.Array], list[_Described]]:
    """`places` has each row's node, side and slot. Gives the columns of their identities, and their nodes."""
    nodes = _nodes(flow.graph) if flow else []
    identities, described = [], []
    for number, side, slot in np.frombuffer(places, np.int32).reshape(-1, 3).tolist():
        if number < 0:
            name, role, occurrence = logged[-1 - number]
            identities.append(Identity("", name, name, "", "output", 0, occurrence, role))
            described.append(_LOGGED)
            continue
        if not flow or number >= len(nodes):
            raise BadFile(f"needs the graph {graph_name}.json, which is missing, damaged or another job's")
        node = nodes[number]
        role = flow.roles[node.place] if side else flow.input_role(node.place, slot)
        op_type, named_side = flow.graph.op_types[node.place], "output" if side else "input"
        identities.append(Identity(graph_name, node.name, node.key, op_type, named_side, slot, node.occurrence, role))
        described.append(node)
    columns = dict(zip(Identity._fields, zip(*identities, strict=True), strict=False))
    kinds = {name: pa.int32() if name in ("slot", "occurrence") else pa.string() for name in Identity._fields}
    return {name: pa.array(columns.get(name, ()), kind) for name, kind in kinds.items()}, described


def _statistics(step: Step, paths: list[str | None]) -> dict[str, Any]:
    document, arrays = step
    kinds, measured, files = arrays["rows"][:, 3:].T
    counts, values = arrays["counts"][measured], arrays["statistics"][measured]
    fingerprints = arrays["fingerprints"][measured]
    columns: dict[str, Any] = {name: pa.array(counts[:, at], mask=counts[:, at] < 0) for at, name in enumerate(COUNTS)}
    for at, name in enumerate(COUNTS[1:4], 1):
        columns[f"has_{name[:-6]}"] = pa.array(counts[:, at] != 0, mask=counts[:, at] == UNKNOWN)
    columns |= {name: pa.array(values[:, at], mask=~np.isfinite(values[:, at])) for at, name in enumerate(VALUES)}
    columns["fingerprint"] = pa.array(fingerprints, mask=fingerprints == 0)
    offsets = np.append(0, arrays["histogram_ends"]).astype(np.int32)
    with_histogram = pa.array(measured, mask=counts[:, COUNTS.index("zero_count")] < 0)
    for name in ("histogram_bins", "histogram_counts"):
        columns[name] = pa.ListArray.from_arrays(offsets, arrays[name]).take(with_histogram)
    columns["dtype"] = pa.array([dtype for dtype, _ in document.types], pa.string()).take(kinds)
    columns["shape"] = pa.array([shape for _, shape in document.types], pa.list_(pa.int64())).take(kinds)
    columns["path"] = pa.array([None, *paths], pa.string()).take(files + 1)
    return columns
