"""Keeping an attempt's curves across ranks in a few layers, each far smaller than the one before."""

import numpy as np
import pyarrow as pa

from dumpline.blobs.contract import Blobs
from dumpline.results import sheets
from dumpline.results.curves import ACROSS_RANKS, across_ranks, by_rank
from dumpline.results.manifest import Layer
from dumpline.results.parquet import to_parquet
from dumpline.results.records import Page
from dumpline.stages.index_writer import IndexWriter

SMALL_ROWS, RATIO = 1_024, 7
"""New rows are merged with the last layer if that is small, or not this many times their number."""


class CurveLayers:
    def __init__(self, steps: set[int]) -> None:
        """The totals of those steps may have changed."""
        self._steps, self._tables = steps, list[pa.Table]()

    def add(self, blobs: Blobs, page: Page, sheet: pa.Table | None, ranks: int) -> None:
        """`sheet` is the page's, if it is at hand."""
        if steps := sorted(self._steps.intersection(page.numbers)):
            sheet = sheets.read_sheet(blobs, page.sheet, sheets.TOTALS) if sheet is None else sheet
            light = sheet.select(sheets.TOTALS.names).filter(np.isin(sheet["step"].to_numpy(), steps))
            self._tables.append(across_ranks(by_rank(sheets.totals_of(page, steps, light), ranks)))

    def written(self, blobs: Blobs, layers: list[Layer], writer: IndexWriter) -> list[Layer]:
        if not self._tables:
            return layers
        kept, table = list(layers), pa.concat_tables(self._tables)
        while kept and kept[-1].rows <= max(SMALL_ROWS, RATIO * table.num_rows):
            table = sheets.joined([table, sheets.read_sheet(blobs, kept.pop().key, ACROSS_RANKS)], ["step"])
        return [*kept, Layer(writer.write_table("curves", to_parquet(table, repeating=["ranks"])), table.num_rows)]
