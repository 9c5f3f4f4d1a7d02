"""One table of a run as Parquet, CSV or JSON Lines, written as it is read."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from dumpline.blobs.contract import Blobs
from dumpline.blobs.whole_files import whole_file
from dumpline.errors import BadArgument, MissingObject
from dumpline.query.json_text import json_lines, json_text
from dumpline.query.narrowing import Request
from dumpline.query.parallel import in_parallel
from dumpline.query.tables import SCHEMAS, pieces_of
from dumpline.results.holding import hold
from dumpline.results.layout import Keys
from dumpline.results.retrying import Tries

GROUP_ROWS, TEXT_ROWS = 65_536, 8_192
"""The rows that are held for one of Parquet's row groups, and for one write of text."""
_FORMULA = r"^([\t\r\n]|[\s\pZ]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"
Target = str | os.PathLike[str] | BinaryIO
Write = Callable[[pa.Table], object]


def export_table(blobs: Blobs, keys: Keys, table: str, format: str | None, target: Target, attempt: int | None) -> int:
    """Returns the number of rows."""
    table = _chosen("table", table, list(SCHEMAS))
    suffix = Path(target).suffix[1:] if isinstance(target, str | os.PathLike) else ""
    format, count = _chosen("format", format or suffix or "csv", list(_WRITERS), ", or tensorboard"), 0
    groups = _grouped(
        in_order(blobs, keys, table, Request(SCHEMAS[table]), attempt), GROUP_ROWS if format == "parquet" else TEXT_ROWS
    )
    opened = whole_file(target) if isinstance(target, str | os.PathLike) else contextlib.nullcontext(target)
    with opened as file, _WRITERS[format](file, SCHEMAS[table]) as write:
        for rows in groups:
            write(rows)
            count += rows.num_rows
    return count


def _chosen(what: str, given: str, choices: list[str], more: str = "") -> str:
    if (name := given.strip().lower()) not in choices:
        raise BadArgument(f"There is no {what} {given!r}. Choose from: {', '.join(choices)}{more}.")
    return name


def in_order(blobs: Blobs, keys: Keys, table: str, request: Request, attempt: int | None) -> Iterator[pa.Table]:
    """What is written cannot be taken back. So if the run drops an object, its new revision gives the rest."""
    snapshot = hold(blobs, keys, attempt)
    reached: tuple[int | str, ...] = ()
    tries = Tries(blobs, "export a run that keeps changing")
    while True:
        rest = (each for each in pieces_of(snapshot, table, request) if each.place > reached)
        try:
            for place, rows in in_parallel(lambda piece: (piece.place, piece.read()), rest):
                yield request.fit(snapshot.manifest.name, rows)
                reached = place
            return
        except MissingObject:
            before, snapshot = snapshot, hold(blobs, keys, attempt)
            if snapshot.stored == before.stored:
                raise
            tries.failed()


def _grouped(tables: Iterator[pa.Table], size: int) -> Iterator[pa.Table]:
    held, count = [], 0
    for table in tables:
        held.append(table)
        if (count := count + table.num_rows) >= size:
            yield pa.concat_tables(held)
            held, count = [], 0
    if count:
        yield pa.concat_tables(held)


class _Valve:
    """Arrow ends a Parquet file even after a failure, and a part of the rows would then pass for all."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self.file: BinaryIO | None = file

    def write(self, data: bytes) -> None:
        if self.file:
            self.file.write(data)


@contextlib.contextmanager
def _parquet(file: BinaryIO, schema: pa.Schema) -> Iterator[Write]:
    valve = _Valve(file)
    # Parquet's bounds on a float column leave NaN out, which misleads some readers.
    with pq.ParquetWriter(valve, schema, compression="zstd", write_statistics=["run", "rank", "step"]) as writer:
        try:
            yield writer.write_table
        except BaseException:
            valve.file = None
            raise


@contextlib.contextmanager
def _csv(file: BinaryIO, schema: pa.Schema) -> Iterator[Write]:
    def write(table: pa.Table, header: bool = False) -> None:
        for rows in _slices(table) or [table]:
            sink = pa.BufferOutputStream()
            cells = pa.table([_cells(each) for each in rows.columns], schema.names)
            pyarrow.csv.write_csv(cells, sink, pyarrow.csv.WriteOptions(include_header=header))
            file.write(sink.getvalue())

    write(schema.empty_table(), header=True)
    yield write


def _cells(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if pa.types.is_nested(values.type):
        return json_text(values)
    return pc.replace_substring_regex(values, _FORMULA, r"'\1") if pa.types.is_string(values.type) else values


@contextlib.contextmanager
def _jsonl(file: BinaryIO, schema: pa.Schema) -> Iterator[Write]:
    yield lambda table: file.writelines(map(json_lines, _slices(table)))


def _slices(table: pa.Table) -> list[pa.RecordBatch]:
    batches: list[pa.RecordBatch] = table.combine_chunks().to_batches(TEXT_ROWS)
    return [each for each in batches if each.num_rows]


_WRITERS = {"parquet": _parquet, "csv": _csv, "jsonl": _jsonl}
