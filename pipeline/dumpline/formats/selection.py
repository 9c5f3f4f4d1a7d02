"""Keeping only the wanted tensors of those that a reader gives."""

from collections.abc import Iterator, Mapping
from itertools import compress, repeat
from typing import Any

from dumpline.blobs.source import Source
from dumpline.config.kernels import kernels_of
from dumpline.formats.contract import Item, Reader
from dumpline.graph.dataflow import Dataflow
from dumpline.model.artifacts import Artifact, Selection
from dumpline.model.tensors import Batch, Record


def wants(selection: Selection, node: str, op_type: str, side: str) -> bool:
    return side in selection.sides and (not selection.kernels or kernels_of(selection.kernels).match(node, op_type))


def read_selected(
    reader: Reader, selection: Selection, artifact: Artifact, source: Source, graphs: Mapping[str, Dataflow]
) -> Iterator[Item]:
    for item in reader(artifact, source, graphs):
        if isinstance(item, Batch):
            columns = item.columns
            named = (map(str, columns[name]) for name in ("node", "op_type", "side"))
            kept = list(map(wants, repeat(selection), *named))
            if any(kept):
                yield Batch({name: _rows(column, kept) for name, column in columns.items()})
        elif not isinstance(item, Record) or wants(
            selection, item.identity.node, item.identity.op_type, item.identity.side
        ):
            yield item


def _rows(column: Any, kept: list[bool]) -> Any:
    """A column is a list, a NumPy array or an Arrow array."""
    if isinstance(column, list | tuple):
        return list(compress(column, kept))
    return column.filter(kept) if hasattr(column, "filter") else column[kept]
