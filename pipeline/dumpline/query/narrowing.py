"""What a scan is asked for, and which runs, steps, ranks and nodes could have any of it."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

T = TypeVar("T", int, str)


class Request:
    """Some columns of a table, of the rows that meet a condition. By default, all."""

    def __init__(
        self, schema: pa.Schema, columns: Sequence[str] | None = None, condition: pc.Expression | None = None
    ) -> None:
        self._table, self._condition = schema, condition
        self._tested = set() if condition is None else set(re.findall(r"\w+", str(condition)))
        self.schema = pa.schema(map(schema.field, columns or schema.names))
        self.needed = [name for name in schema.names if name in self._tested or name in self.schema.names]

    def narrows(self, column: str) -> bool:
        return column in self._tested

    def possible(self, column: str, values: Iterable[T]) -> set[T]:
        """Those for which a row may meet the condition, whatever its other columns hold."""
        distinct = list(set(values))
        if not self.narrows(column) or not distinct:
            return set(distinct)
        import pyarrow.dataset as ds  # slow to import
        from pyarrow.fs import LocalFileSystem

        # Arrow offers this reasoning only for the partitions of a dataset. No file is opened.
        facts = [pc.field(column) == pa.scalar(each, self._table.field(column).type) for each in distinct]
        paths = list(map(str, range(len(distinct))))
        dataset = ds.FileSystemDataset.from_paths(paths, self._table, ds.ParquetFileFormat(), LocalFileSystem(), facts)
        return {distinct[int(each.path)] for each in dataset.get_fragments(self._condition)}

    def fit(self, run: str, table: pa.Table) -> pa.Table:
        """From rows of one run that have the needed columns."""
        table = table.append_column("run", pa.repeat(run, table.num_rows)).select(self.needed)
        table = table if self._condition is None else table.filter(self._condition)
        return table.select(self.schema.names).cast(self.schema)
