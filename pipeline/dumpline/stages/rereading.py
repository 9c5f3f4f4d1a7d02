"""The raw values of a rank's step, read again for a watchpoint and checked against what was measured."""

import bisect
import io
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from dumpline.blobs.packs import Pruned
from dumpline.blobs.source import Source
from dumpline.errors import BadFile
from dumpline.formats.failures import cut_short, problem_of
from dumpline.formats.payload import CHUNK_BYTES
from dumpline.formats.placement import Measured, tensor_at
from dumpline.formats.placing import place_tensor
from dumpline.kernel.dtypes import itemsize
from dumpline.model.artifacts import Artifact
from dumpline.model.tensors import Chunks
from dumpline.model.verdict import Problem
from dumpline.results.records import RankStep
from dumpline.results.segments import has_values
from dumpline.stages.context import Context
from dumpline.watchpoints.raw import Values, no_values

COLUMNS = ("path", "histogram_bins")
"""What it needs of a segment, besides what the watchpoints read."""
_CHANGED = "has changed since it was measured"


class Rereader:
    """`table` holds the entry's rows. A tensor's values are valid until the next are asked for."""

    def __init__(self, context: Context, run: str, entry: RankStep, table: pa.Table) -> None:
        self._context, self._run, self._entry, self._table = context, run, entry, table
        self._ends = list(itertools.accumulate(part.summary.rows if part.summary else 0 for part in entry.parts))
        self._parts: dict[int, tuple[Artifact, Source, dict[str, int]]] = {}
        self._open: tuple[str, BinaryIO] | None = None
        self.lost: Problem | None = None
        """The first file that had values and no longer gives them."""

    def read(self, row: int) -> Values:
        kept, paths, dtypes, counts, fingerprints = self._columns
        if not kept[row]:
            return no_values(row)
        path, dtype, fingerprint = paths[row], dtypes[row], fingerprints[row]
        artifact, source, files = self._part(bisect.bisect_right(self._ends, row))
        size, nbytes = artifact.files.sizes[files[path]], counts[row] * itemsize(dtype)
        try:
            stream = self._file(source, path, size)
            # Most small files end with their values, which the fingerprint shows sooner than their headers would.
            if isinstance(stream, io.BytesIO):
                tail = memoryview(stream.getvalue())[-nbytes:]
                if xxhash.xxh3_64_intdigest(_hashed(dtype, tail)) == fingerprint:
                    return dtype, [tail]
            node, side, slot, shape = (self._table[name][row].as_py() for name in ("node", "side", "slot", "shape"))
            whole, measured = partial(_range, stream), Measured(side, slot, tuple(shape or ()))
            placement = place_tensor(artifact, files[path], node, self._repeats[row], whole, size, measured)
            if (placement.layout.dtype, placement.layout.nbytes) != (dtype, nbytes):
                raise BadFile(_CHANGED)
            values = tensor_at(placement).values
            assert isinstance(values, Chunks | memoryview)
            chunks = values.chunks if isinstance(values, Chunks) else [values]
            return dtype, self._verified(dtype, chunks, path, fingerprint)
        except (BadFile, OSError, Pruned) as error:
            raise self._noted(path, error) from None

    def close(self) -> None:
        if self._open:
            self._open[1].close()
        self._open = None

    @cached_property
    def _columns(self) -> tuple[list[Any], ...]:
        names = ("path", "dtype", "count", "fingerprint")
        return has_values(self._table).tolist(), *(self._table[name].to_pylist() for name in names)

    @cached_property
    def _repeats(self) -> list[int]:
        """For each row, the count of earlier namesakes in its file."""
        counters: defaultdict[tuple[str, str], Iterator[int]] = defaultdict(itertools.count)
        return [next(counters[each]) for each in zip(self._columns[1], self._table["node"].to_pylist(), strict=True)]

    def _part(self, number: int) -> tuple[Artifact, Source, dict[str, int]]:
        if number not in self._parts:
            part = self._entry.parts[number]
            artifact, source = self._context.artifact(self._run, part)
            self._parts[number] = artifact, source, {path: at for at, path in enumerate(artifact.files.paths)}
        return self._parts[number]

    def _file(self, source: Source, path: str, size: int) -> BinaryIO:
        if self._open is None or self._open[0] != path:
            self.close()
            stream = io.BytesIO(source.read(path, size)) if size <= CHUNK_BYTES else source.open(path)
            self._open = path, stream
        return self._open[1]

    def _verified(self, dtype: str, chunks: Iterable[memoryview], path: str, fingerprint: int) -> Iterator[memoryview]:
        state = xxhash.xxh3_64()
        try:
            for chunk in chunks:
                state.update(_hashed(dtype, chunk))
                yield np.frombuffer(chunk, np.uint8).data
            if state.intdigest() != fingerprint:
                raise BadFile(_CHANGED)
        except (BadFile, OSError, Pruned) as error:
            raise self._noted(path, error) from None

    def _noted(self, path: str, error: BadFile | OSError | Pruned) -> BadFile:
        self.lost = self.lost or problem_of(path, BadFile(str(error)) if isinstance(error, Pruned) else error)
        return BadFile(str(error))


def _hashed(dtype: str, chunk: memoryview) -> memoryview:
    return (np.frombuffer(chunk, np.uint8) > 0).data if dtype == "bool" else chunk


def _range(stream: BinaryIO, start: int, length: int) -> bytes:
    stream.seek(start)
    if len(data := stream.read(length)) < length:
        raise cut_short(len(data), length)
    return data
