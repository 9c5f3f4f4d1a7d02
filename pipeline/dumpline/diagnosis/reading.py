"""What the diagnosis reads from the store."""

from functools import lru_cache

import pyarrow as pa

from dumpline.blobs.contract import Blobs
from dumpline.diagnosis.flow import Row
from dumpline.graph.dataflow import Dataflow
from dumpline.query.objects import read_flows, read_rows
from dumpline.results.layout import Keys
from dumpline.results.parquet import from_parquet
from dumpline.results.records import RankStep
from dumpline.results.segments import SCHEMA

_COLUMNS = [name for name in SCHEMA.names if not name.startswith("histogram") and name not in ("path", "rank", "step")]


class Reading:
    def __init__(self, blobs: Blobs, keys: Keys) -> None:
        self._blobs, self._keys = blobs, keys
        self.agreement = lru_cache(maxsize=8)(self._agreement)

    def table(self, entry: RankStep, columns: list[str] = _COLUMNS) -> pa.Table:
        return read_rows(self._blobs, self._keys, entry, columns)

    def rows(self, entry: RankStep) -> list[Row]:
        rows: list[Row] = self.table(entry).to_pylist()
        return rows

    def graphs(self, entry: RankStep) -> dict[str, Dataflow]:
        return read_flows(self._blobs, self._keys, entry.graphs)

    def _agreement(self, step: int, digest: str) -> pa.Table:
        key = self._keys.agreement(step, digest)
        return from_parquet(self._blobs.get(key), key)
