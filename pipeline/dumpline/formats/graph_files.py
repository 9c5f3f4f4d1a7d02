"""A graph's file as an artifact, named by its content so that equal graphs are parsed and stored once."""

import xxhash

from dumpline.blobs.source import Source
from dumpline.formats.contract import FoundGraph
from dumpline.formats.failures import problem_of, too_large
from dumpline.model.artifacts import Artifact, Files
from dumpline.model.verdict import Problem

MAX_GRAPH_BYTES = 2**31 - 1
"""Protobuf's own limit."""


def find_graph(source: Source, name: str, format: str, path: str, size: int, time: int) -> FoundGraph | Problem:
    if size > MAX_GRAPH_BYTES:
        return problem_of(path, too_large(size, MAX_GRAPH_BYTES))
    state = xxhash.xxh3_128(format.encode())
    try:
        with source.open(path) as stream:
            while chunk := stream.read(1 << 20):
                state.update(chunk)
    except OSError as error:
        return problem_of(path, error)
    return FoundGraph(name, state.hexdigest(), Artifact(format, Files([path], [size], [time])))
