"""The reader for each format that an artifact can name."""

import importlib
from functools import partial
from types import ModuleType

from dumpline.blobs.source import Source
from dumpline.errors import StoreError
from dumpline.formats.contract import Reader
from dumpline.formats.passes.scan import PASS, TEXT
from dumpline.formats.selection import read_selected
from dumpline.graph.model import Graph
from dumpline.model.artifacts import Artifact

FORMATS = ("mindspore", "plain", "msprobe", "recorded")
"""Each is a package here. Its `read` has `read_part`, and its `edges` has `COVERAGE`, `facts_of` and `step_graph`."""
WITH_OWN_FILES = ("msprobe", "recorded")
"""Those whose module `read` also has `read_graph` and `place_tensor`."""
SELECTING = ("mindspore",)
"""Those whose reader obeys an artifact's selection itself."""


def module_of(artifact: Artifact) -> ModuleType:
    return _module(artifact.format, "read")


def edges_of(dump_format: str) -> ModuleType:
    return _module(dump_format, "edges")


def _module(dump_format: str, name: str) -> ModuleType:
    if dump_format not in FORMATS:
        raise StoreError(f"This release cannot read the format {dump_format!r}. Upgrade the workers.")
    return importlib.import_module(f"dumpline.formats.{dump_format}.{name}")


def step_reader(artifact: Artifact) -> Reader:
    reader: Reader = module_of(artifact).read_part
    if artifact.selection is None or artifact.format in SELECTING:
        return reader
    return partial(read_selected, reader, artifact.selection)


def read_graph(artifact: Artifact, source: Source) -> Graph:
    """Raises BadFile or OSError."""
    if artifact.format in WITH_OWN_FILES:
        graph: Graph = module_of(artifact).read_graph(artifact, source)
        return graph
    from dumpline.formats.mindspore.graph_pb import parse_graph  # protobuf is slow to import, and steps don't need it
    from dumpline.formats.passes.ir import parse_ir

    data = source.read(artifact.files.paths[0], artifact.files.sizes[0])
    return parse_ir(data) if artifact.format == TEXT else parse_graph(data, saved_pass=artifact.format == PASS)
