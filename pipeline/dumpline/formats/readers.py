"""The reader for each format that an artifact can name."""

from dumpline.blobs.source import Source
from dumpline.errors import StoreError
from dumpline.formats.contract import Reader
from dumpline.formats.mindspore import read as mindspore
from dumpline.formats.passes.scan import PASS, TEXT
from dumpline.formats.plain import read as plain
from dumpline.graph.model import Graph
from dumpline.model.artifacts import Artifact

_STEP_READERS: dict[str, Reader] = {"mindspore": mindspore.read_part, "plain": plain.read_part}


def step_reader(artifact: Artifact) -> Reader:
    if artifact.format not in _STEP_READERS:
        raise StoreError(f"This release cannot read the format {artifact.format!r}. Upgrade the workers.")
    return _STEP_READERS[artifact.format]


def read_graph(artifact: Artifact, source: Source) -> Graph:
    """Raises BadFile or OSError."""
    from dumpline.formats.mindspore.graph_pb import parse_graph  # protobuf is slow to import, and steps don't need it
    from dumpline.formats.passes.ir import parse_ir

    data = source.read(artifact.files.paths[0], artifact.files.sizes[0])
    return parse_ir(data) if artifact.format == TEXT else parse_graph(data, saved_pass=artifact.format == PASS)
