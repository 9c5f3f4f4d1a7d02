"""Reading one part of a rank's step, its graph, and a saved tensor."""

import io
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import groupby
from typing import IO

from dumpline.blobs.source import Source
from dumpline.errors import BadFile
from dumpline.formats.contract import Item
from dumpline.formats.failures import cut_short, problem_of
from dumpline.formats.msprobe.documents import KILLED, TENSORS, read_records
from dumpline.formats.msprobe.endings import why_unfinished
from dumpline.formats.msprobe.graph import read_graph
from dumpline.formats.msprobe.names import FORWARD, parse_name, unwrapped
from dumpline.formats.msprobe.nesting import structural_keys
from dumpline.formats.msprobe.pt import place_in_pt
from dumpline.formats.msprobe.records import PARAMETER, Entry, file_of, flatten
from dumpline.formats.msprobe.reported import reported_columns
from dumpline.formats.msprobe.scan import Plan
from dumpline.formats.npy import stream_layout
from dumpline.formats.payload import CHUNK_BYTES, from_stream
from dumpline.formats.placement import Placement, ReadRange, placed_at, stream_of
from dumpline.graph.checks import quote
from dumpline.graph.dataflow import Dataflow
from dumpline.model.artifacts import Artifact
from dumpline.model.codec import decode
from dumpline.model.tensors import Batch, Identity, Record
from dumpline.model.verdict import Problem

__all__ = ["place_tensor", "read_graph", "read_part"]

_WITH_WEIGHTS = re.compile(r"\w*Functional\.(?:linear|dense|embedding|conv\w+|(?:layer|group|batch|rms)_norm)")


class _Calls(dict[str, tuple[str, str]]):
    """Each node's structural key and role, by its name."""

    def __init__(self, flow: Dataflow | None) -> None:
        self._roles = dict(zip(flow.graph.names, flow.roles, strict=True)) if flow else {}
        attributes = ((name, flow.graph.attributes_of(at)) for at, name in enumerate(self._roles)) if flow else ()
        self._keys = structural_keys({name: each["parent"] for name, each in attributes if "parent" in each})

    def __missing__(self, node: str) -> tuple[str, str]:
        name = parse_name(node)
        key = self._keys.get(name.forward)
        if name.direction == FORWARD:
            self[node] = key or unwrapped(node), self._roles.get(node, "activation")
        else:
            self[node] = f"{key}.{name.direction}" if key else unwrapped(node), "gradient"
        return self[node]


_calls_of = lru_cache(maxsize=8)(_Calls)


def read_part(artifact: Artifact, source: Source, graphs: Mapping[str, Dataflow]) -> Iterator[Item]:
    plan, path = decode(Plan, artifact.plan), artifact.files.paths[0]
    try:
        records = read_records(source, path, artifact.files.sizes[0])
    except (BadFile, OSError) as error:
        yield problem_of(path, error)
        return
    rows = flatten(records)
    if reason := why_unfinished(records):
        rows.problems.add(f"{reason}. {KILLED}")
    if plan.stop is None:
        yield from (Problem(path, reason) for reason in rows.problems.listed())
    folder = f"{posixpath.dirname(path)}/{TENSORS}"
    if plan.unlisted:
        yield Problem(folder, f"holds {plan.unlisted:,} files that no record names. {KILLED}")
    entries = rows.entries[plan.start : plan.stop]
    calls = _calls_of(graphs[plan.graph]) if plan.graph in graphs else _Calls(None)
    keys, roles = _keys_and_roles(entries, calls, any(each[1] == PARAMETER for each in rows.entries))
    sizes = dict(zip(artifact.files.paths, artifact.files.sizes, strict=True))
    files = [file_of(each) if "data_name" in each[-1] else None for each in entries]
    if absent := [name for name in files if name and f"{folder}/{name}" not in sizes]:
        yield Problem(folder, f"lacks {len(absent):,} of the files that its records name, such as {quote(absent[0])}")

    def reported(start: int, stop: int) -> Batch:
        return _batch(plan.graph, path, entries[start:stop], keys[start:stop], roles[start:stop])

    start = 0
    for saved, run in groupby(files, key=lambda name: name is not None and f"{folder}/{name}" in sizes):
        stop = start + len(list(run))
        for at in range(start, stop) if saved else ():
            node, op_type, side, slot, occurrence, details, *_ = entries[at]
            identity = Identity(plan.graph, node, keys[at], op_type, side, slot, occurrence, roles[at])
            file = f"{folder}/{files[at]}"
            try:
                size = sizes[file]
                with io.BytesIO(source.read(file, size)) if size <= CHUNK_BYTES else source.open(file) as stream:
                    layout, read, _ = _place(file, partial(_range, stream), size)
                    yield Record(identity, file, from_stream(layout, stream_of(read, layout.nbytes)), details)
            except (BadFile, OSError) as error:
                yield problem_of(file, error)
                yield reported(at, at + 1)
        if not saved:
            yield reported(start, stop)
        start = stop


def place_tensor(artifact: Artifact, file: int, node: str, repeat: int, read: ReadRange, size: int) -> Placement:
    return _place(artifact.files.paths[file], read, size)


def _place(path: str, read: ReadRange, size: int) -> Placement:
    if path.endswith(".pt"):
        return place_in_pt(read, size)
    layout, start = stream_layout(stream_of(read, size), size)
    return placed_at(layout, read, start)


def _range(stream: IO[bytes], start: int, length: int) -> bytes:
    stream.seek(start)
    if len(data := stream.read(length)) < length:
        raise cut_short(start + len(data), start + length)
    return data


def _keys_and_roles(entries: list[Entry], calls: _Calls, has_parameters: bool) -> tuple[list[str], list[str]]:
    """Where no module lists its parameters, the weights are known by the functions that take them."""
    found = [(unwrapped(each[0]), "weight") if each[1] == PARAMETER else calls[each[0]] for each in entries]
    keys, roles = [key for key, _ in found], [role for _, role in found]
    for at, (_, op_type, side, slot, *_, tensor) in enumerate(() if has_parameters else entries):
        if slot and side == "input" and tensor.get("requires_grad", True) and _WITH_WEIGHTS.fullmatch(op_type):
            roles[at] = "weight"
    return keys, roles


def _batch(graph: str, path: str, entries: Sequence[Entry], keys: list[str], roles: list[str]) -> Batch:
    *identities, types, tensors = zip(*entries, strict=True)
    columns = dict(zip(("node", "op_type", "side", "slot", "occurrence", "details"), identities, strict=True))
    shared = {"graph": [graph] * len(keys), "path": [path] * len(keys), "key": keys, "role": roles}
    return Batch(columns | shared | reported_columns(types, tensors))
