"""Sheets: the totals of a page's light steps, a row for each rank's step, in order of step and then rank."""

import json
import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dumpline.blobs.contract import Blobs
from dumpline.model.codec import adapter_of
from dumpline.model.observations import Observations
from dumpline.model.spans import Spans
from dumpline.model.totals import Number, Totals
from dumpline.results.coverage import from_steps
from dumpline.results.notes import Window
from dumpline.results.parquet import from_parquet, to_parquet
from dumpline.results.records import Coverage, Page, RankStep

NUMBERS = ("loss", "grad_norm", "shard_norm", "lr", "seconds", "forward", "backward", "update", "loading", "waiting")
_LISTS = ("losses", "gradient_norms", "weight_norms")
TOTALS = pa.schema([("rank", pa.int32()), ("step", pa.int64()), *((name, pa.float64()) for name in NUMBERS)])
OWN = pa.schema([*TOTALS, *((name, pa.list_(pa.float64())) for name in _LISTS), ("observations", pa.string())])
SCHEMA = OWN.append(pa.field("blocks", pa.string()))
BLOCKS = pa.schema(map(SCHEMA.field, ("rank", "step", "gradient_norms", "weight_norms", "blocks")))


def sheet_of(window: Window) -> pa.Table:
    text = cache(lambda rank: json.dumps(window.blocks.get(rank, [])))
    blocks = pa.array(map(text, window.ranks), pa.string())
    return _table_of(window.ranks, window.steps, window.totals).append_column("blocks", blocks)


def joined(tables: Sequence[pa.Table], by: Sequence[str] = ("step", "rank")) -> pa.Table:
    """In order of those columns. Of rows that are equal in them, the first stays."""
    table = pa.concat_tables(tables)
    places = np.stack([table[name].to_numpy() for name in reversed(by)])
    order = np.lexsort(places)
    return table.take(order[np.diff(places[:, order], prepend=-1).any(axis=0)])


def between(sheet: pa.Table, first: int, last: int) -> pa.Table:
    steps = sheet["step"].to_numpy()
    return sheet[np.searchsorted(steps, first) : np.searchsorted(steps, last, "right")]


def coverage_in(sheet: pa.Table) -> Coverage:
    steps, ranks = sheet["step"].to_numpy(), sheet["rank"].to_numpy()
    starts = np.flatnonzero((np.diff(steps, prepend=-1) != 0) | (np.diff(ranks, prepend=-2) != 1))
    ends = np.append(starts[1:], len(steps))[: len(starts)] - 1
    spans: dict[int, Spans] = {}
    for step, first, last in zip(steps[starts].tolist(), ranks[starts].tolist(), ranks[ends].tolist(), strict=True):
        spans.setdefault(step, []).append((first, last))
    return from_steps(spans)


def encode_sheet(sheet: pa.Table) -> bytes:
    return to_parquet(sheet, repeating=["rank", "step", "blocks"])


def read_sheet(blobs: Blobs, key: str, schema: pa.Schema = SCHEMA) -> pa.Table:
    """An empty key gives no rows."""
    return from_parquet(blobs.get(key), key, schema.names).cast(schema) if key else schema.empty_table()


def totals_of(page: Page, steps: Sequence[int], sheet: pa.Table) -> pa.Table:
    """The sheet's rows, with one for each rank of those of the page's other steps."""
    entries = [entry for step in steps for entry in page.steps.get(step, {}).values() if entry.parts]
    totals = [next((own.totals for own in entry.summaries if own.totals), None) or _shown(entry) for entry in entries]
    columns = {"rank": [entry.rank for entry in entries], "step": [entry.step for entry in entries]}
    return joined([sheet.select(TOTALS.names), pa.table({**columns, **_numbers(totals)}, schema=TOTALS)])


def whole_totals_of(page: Page, sheet: pa.Table) -> pa.Table:
    """With lists and observations, for the page's rank-steps that have totals."""
    entries = (entry for ranks in page.steps.values() for entry in ranks.values())
    pairs = [(entry, summary.totals) for entry in entries for summary in entry.summaries if summary.totals]
    ranks, steps = [entry.rank for entry, _ in pairs], [entry.step for entry, _ in pairs]
    return joined([_table_of(ranks, steps, [totals for _, totals in pairs]), sheet.select(OWN.names)])


def _table_of(ranks: Sequence[int], steps: Sequence[int], totals: Sequence[Totals]) -> pa.Table:
    lists = {name: [list(map(float, getattr(own, name))) for own in totals] for name in _LISTS}
    observed = [adapter_of(Observations).dump_json(own.observations) if own.observations else None for own in totals]
    return pa.table({"rank": ranks, "step": steps, **_numbers(totals), **lists, "observations": observed}, schema=OWN)


class _Shown(NamedTuple):
    loss: Number | None
    grad_norm: float | None
    lr: Number | None


def _shown(entry: RankStep) -> _Shown | None:
    """A large step's gradients lie in several parts, and a norm of only some of them would mislead."""
    points, loss = [summary.point for summary in entry.summaries if summary.point], entry.loss_point
    if not (points and entry.measured):
        return None
    norms = [float(point.grad_norm) for point in points if point.grad_norm is not None]
    is_whole = norms and {point.expected for point in points} <= {0, sum(point.gradients for point in points)}
    norm = math.nan if any(map(math.isnan, norms)) else math.hypot(*norms)
    rate = next((point.lr for point in points if point.lr is not None), None)
    return _Shown(loss.loss if loss else None, norm if is_whole else None, rate)


def _numbers(totals: Sequence[Totals | _Shown | None]) -> dict[str, list[float | None]]:
    spelt = {name: [getattr(own, name, None) for own in totals] for name in NUMBERS}
    return {name: [None if number is None else float(number) for number in spelt[name]] for name in NUMBERS}
