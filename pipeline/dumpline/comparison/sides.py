"""One run's half of a comparison at one rank and step."""

import contextlib
import statistics
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from dumpline import kernel
from dumpline.comparison.distance import peak
from dumpline.errors import MissingObject
from dumpline.graph.step import Call, StepGraph
from dumpline.model.rows import Row
from dumpline.model.tensors import STATE_ROLES, is_float
from dumpline.query.objects import read_rows
from dumpline.query.raw_files import RawFile, open_raw
from dumpline.query.raw_values import RawValues
from dumpline.query.selection import select
from dumpline.query.step_facts import StepFacts, format_of
from dumpline.results.descriptors import Descriptor, read_descriptor
from dumpline.results.records import RankStep
from dumpline.results.segments import SCHEMA, has_values
from dumpline.results.snapshot import Snapshot

_COLUMNS = [name for name in SCHEMA.names if name not in ("rank", "step")]


class Side:
    def __init__(self, snapshot: Snapshot, entry: RankStep) -> None:
        self._snapshot, self.entry = snapshot, entry
        self.run = snapshot.manifest.name
        self.table = read_rows(snapshot.blobs, snapshot.keys, entry, _COLUMNS)
        self._descriptors: dict[str, Descriptor] = {}
        self._stack = contextlib.ExitStack()
        self._opened: tuple[str, RawFile | None] = "", None

    def close(self) -> None:
        self._stack.close()
        self._opened = "", None

    @cached_property
    def rows(self) -> list[Row]:
        """With `measured` if the kernel gave the statistics, and `kept` if the dump holds the values."""
        table = self.table.append_column("kept", pa.array(has_values(self.table)))
        table = table.append_column("measured", table["histogram_bins"].is_valid())
        rows: list[Row] = table.drop_columns(["histogram_bins", "histogram_counts"]).to_pylist()
        earlier: Counter[tuple[str, str]] = Counter()
        for row in rows:
            row["repeat"] = earlier[row["path"], row["node"]]
            earlier[row["path"], row["node"]] += 1
        return rows

    @cached_property
    def calls(self) -> list[Call]:
        return self.graph.dumped

    @cached_property
    def graph(self) -> StepGraph:
        blobs, keys = self._snapshot.blobs, self._snapshot.keys
        source = StepFacts(blobs, keys, format_of(blobs, keys, self.entry), self.entry.graphs)
        return source.graph(self.rows, source.facts(self.table))

    @cached_property
    def typical(self) -> dict[str, float]:
        """For each role, the median of its tensors' largest values. What updates add is of the gradients' size."""
        peaks: dict[str, list[float]] = {}
        for row in self.rows:
            if row["side"] == "output" and is_float(row["dtype"]) and (size := peak(row)):
                peaks.setdefault(row["role"], []).append(size)
        sizes = {role: statistics.median(each) for role, each in peaks.items()}
        return sizes | dict.fromkeys(STATE_ROLES, sizes.get("gradient", 0.0))

    def share_below(self, row: Row, bound: float) -> float:
        """Of the elements that are not zero, by the histogram."""
        codes, counts = (self.table[f"histogram_{name}"][row["order"]].as_py() or [] for name in ("bins", "counts"))
        sizes = [(max(-each.low, each.high), each.count) for each in kernel.bins(codes, counts) if each.low]
        return sum(count for size, count in sizes if size <= bound) / (sum(count for _, count in sizes) or 1)

    def values(self, row: Row) -> Iterator[NDArray[Any]]:
        """Flat blocks. Raises ValuesUnavailable."""
        shape = tuple(row["shape"] or ())
        descriptor = self._descriptor(row["order"])
        place = (descriptor, row["path"], row["node"], row["repeat"], row["side"], row["slot"])
        raw = RawValues(
            self._snapshot.blobs, *place, row["dtype"], shape, row["fingerprint"], self._file(descriptor, row)
        )
        return (values for _, values in raw.blocks(select(shape, None)))

    def _file(self, descriptor: Descriptor, row: Row) -> RawFile | None:
        """The last one stays open, so that the index of a file with many tensors is parsed once."""
        if self._opened[0] != row["path"]:
            self.close()
            with contextlib.suppress(OSError, MissingObject):  # reading the values will say why
                opening = open_raw(self._snapshot.blobs, descriptor, descriptor.artifact.files.paths.index(row["path"]))
                self._opened = row["path"], self._stack.enter_context(opening)
        return self._opened[1]

    def _descriptor(self, order: int) -> Descriptor:
        for part in self.entry.parts:
            order -= part.summary.rows if part.summary else 0
            if order < 0:
                break
        key = self._snapshot.keys.descriptor(part.digest, part.stamp)
        if key not in self._descriptors:
            self._descriptors[key] = read_descriptor(self._snapshot.blobs, self._snapshot.keys, part)
        return self._descriptors[key]
