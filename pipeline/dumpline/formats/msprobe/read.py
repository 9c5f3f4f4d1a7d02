"""Reading one part of a rank's step, its graph, and a saved tensor."""

import posixpath
from collections.abc import Iterator, Mapping

import pyarrow as pa

from dumpline.blobs.source import Source
from dumpline.errors import BadFile
from dumpline.formats.contract import Item
from dumpline.formats.failures import KILLED, problem_of
from dumpline.formats.msprobe.documents import TENSORS, read_bytes
from dumpline.formats.msprobe.flags import told
from dumpline.formats.msprobe.graph import read_graph
from dumpline.formats.msprobe.pt import place_in_pt
from dumpline.formats.msprobe.scan import Plan
from dumpline.formats.msprobe.table import read_table
from dumpline.formats.msprobe.unmeasured import never_saved, why_unmeasured
from dumpline.formats.npy import place_in_npy
from dumpline.formats.placement import Placement, ReadRange, open_ranges, tensor_at
from dumpline.graph.checks import quote
from dumpline.graph.dataflow import Dataflow
from dumpline.model.artifacts import Artifact
from dumpline.model.codec import decode
from dumpline.model.tensors import Batch, Identity, Record, Unmeasured
from dumpline.model.verdict import Problem

__all__ = ["place_tensor", "read_graph", "read_part"]


def read_part(artifact: Artifact, source: Source, graphs: Mapping[str, Dataflow]) -> Iterator[Item]:
    plan, path = decode(Plan, artifact.plan), artifact.files.paths[0]
    try:
        table = read_table(read_bytes(source, path, artifact.files.sizes[0]), graphs.get(plan.graph))
    except (BadFile, OSError) as error:
        yield problem_of(path, error)
        return
    if plan.stop is None:
        yield from (Problem(path, reason) for reason in table.problems)
    folder = f"{posixpath.dirname(path)}/{TENSORS}"
    if plan.unlisted:
        yield Problem(folder, f"holds {plan.unlisted:,} files that no record names. {KILLED}")
    rows = range(len(table))[plan.start : plan.stop]
    sizes = dict(zip(artifact.files.paths, artifact.files.sizes, strict=True))
    files = {at: f"{folder}/{name}" for at, name in table.files.items() if at in rows}
    if absent := [table.files[at] for at, file in files.items() if file not in sizes and not never_saved(table, at)]:
        yield Problem(folder, f"lacks {len(absent):,} of the files that its records name, such as {quote(absent[0])}")
    if table.flags:
        yield from told(table.flags, path)
    elif cause := why_unmeasured(table, rows, {at for at, file in files.items() if file in sizes}):
        yield Unmeasured(cause)

    same = {"graph": plan.graph, "path": path}
    columns = table.columns() | {name: pa.repeat(each, len(table)) for name, each in same.items()}
    named = [columns[name].to_pylist() for name in (*Identity._fields, "details")] if files else []
    done = rows.start
    for at, file in files.items():
        if file not in sizes:
            continue
        try:
            with open_ranges(source, file, sizes[file]) as read:
                tensor = tensor_at(_place(file, read, sizes[file]))
                yield from _reported(columns, done, at)
                *identity, details = (column[at] for column in named)
                yield Record(Identity(*identity), file, tensor, details)
                done = at + 1
        except (BadFile, OSError) as error:  # its row keeps msprobe's own statistics
            yield problem_of(file, error)
    yield from _reported(columns, done, rows.stop)


def place_tensor(artifact: Artifact, file: int, node: str, repeat: int, read: ReadRange, size: int) -> Placement:
    return _place(artifact.files.paths[file], read, size)


def _place(path: str, read: ReadRange, size: int) -> Placement:
    return (place_in_pt if path.endswith(".pt") else place_in_npy)(read, size)


def _reported(columns: Mapping[str, pa.Array], start: int, stop: int) -> Iterator[Batch]:
    if start < stop:
        yield Batch({name: column[start:stop] for name, column in columns.items()})
