"""The raw values of a rank's step, read again for a watchpoint and checked against what was measured."""

import bisect
import contextlib
import io
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import accumulate
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from dumpline.blobs.source import Source
from dumpline.errors import BadFile
from dumpline.formats.failures import cut_short, problem_of
from dumpline.formats.payload import CHUNK_BYTES, from_bytes, from_stream
from dumpline.formats.placement import ReadRange, stream_of
from dumpline.formats.placing import place_tensor
from dumpline.model.artifacts import Artifact
from dumpline.model.jobs import Job
from dumpline.model.tensors import Chunks, Tensor
from dumpline.model.verdict import Problem
from dumpline.results.records import RankStep
from dumpline.results.segments import has_values
from dumpline.stages.context import Context

COLUMNS = ("path", "details", "histogram_bins")
"""What it needs of a segment, besides what the watchpoints read."""
_CHANGED = "has changed since it was measured"


class Rereader(contextlib.ExitStack):
    """`table` holds the entry's rows. A tensor is valid until the next is asked for."""

    def __init__(self, context: Context, run: str, entry: RankStep, table: pa.Table) -> None:
        super().__init__()
        self._context, self._run, self._entry, self._table = context, run, entry, table
        self._ends = list(accumulate(part.summary.rows if part.summary else 0 for part in entry.parts))
        self._parts: dict[int, tuple[Artifact, Source, dict[str, int]]] = {}
        self._open: tuple[str, ReadRange] | None = None
        self.lost: Problem | None = None
        """The first file that had values and no longer gives them."""

    def read(self, row: int) -> Tensor | None:
        if (found := self._rows[row]) is None:
            return None
        path, node, repeat, fingerprint = found
        artifact, source, files = self._part(bisect.bisect_right(self._ends, row))
        size = artifact.files.sizes[files[path]]
        with self._noting(path):
            placement = place_tensor(artifact, files[path], node, repeat, self._file(source, path, size), size)
            layout = placement.layout
            if layout.nbytes <= CHUNK_BYTES:
                tensor = from_bytes(layout, memoryview(placement.read(0, layout.nbytes)))
            else:
                tensor = from_stream(layout, stream_of(placement.read, layout.nbytes))
        count = self._table["count"][row].as_py()
        return tensor._replace(values=Chunks(count, self._verified(tensor, path, fingerprint)))

    @cached_property
    def _rows(self) -> list[tuple[str, str, int, int] | None]:
        """Each row's file, node, count of earlier namesakes in that file, and fingerprint."""
        seen: Counter[tuple[str, str]] = Counter()
        rows: list[tuple[str, str, int, int] | None] = []
        columns = (self._table[name].to_pylist() for name in ("path", "node", "fingerprint"))
        for kept, path, node, fingerprint in zip(has_values(self._table), *columns, strict=True):
            rows.append((path, node, seen[path, node], fingerprint) if kept else None)
            seen[path, node] += 1
        return rows

    def _part(self, number: int) -> tuple[Artifact, Source, dict[str, int]]:
        if number not in self._parts:
            part = self._entry.parts[number]
            artifact, source = self._context.artifact(Job(self._run, "measure", part.digest, part.stamp))
            self._parts[number] = artifact, source, {path: at for at, path in enumerate(artifact.files.paths)}
        return self._parts[number]

    def _file(self, source: Source, path: str, size: int) -> ReadRange:
        if self._open is None or self._open[0] != path:
            self.close()
            self._open = None
            small = size <= CHUNK_BYTES
            stream = io.BytesIO(source.read(path, size)) if small else self.enter_context(source.open(path))
            self._open = path, partial(_range, stream)
        return self._open[1]

    def _verified(self, tensor: Tensor, path: str, fingerprint: int) -> Iterator[memoryview]:
        assert isinstance(tensor.values, Chunks | memoryview)
        state = xxhash.xxh3_64()
        with self._noting(path):
            for chunk in tensor.values.chunks if isinstance(tensor.values, Chunks) else [tensor.values]:
                state.update((np.frombuffer(chunk, np.uint8) > 0).data if tensor.dtype == "bool" else chunk)
                yield chunk
            if state.intdigest() != fingerprint:
                raise BadFile(_CHANGED)

    @contextlib.contextmanager
    def _noting(self, path: str) -> Iterator[None]:
        try:
            yield
        except (BadFile, OSError) as error:
            self.lost = self.lost or problem_of(path, error)
            raise BadFile(str(error)) from None


def _range(stream: BinaryIO, start: int, length: int) -> bytes:
    stream.seek(start)
    if len(data := stream.read(length)) < length:
        raise cut_short(len(data), length)
    return data
