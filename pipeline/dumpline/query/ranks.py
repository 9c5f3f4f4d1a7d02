"""A job's ranks side by side: where each stands, and what its steps' time goes on."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from dumpline.model.halts import Halt
from dumpline.model.spans import Spans, to_spans
from dumpline.query.curves import STEPS, page_reader
from dumpline.query.overview import Bounds, span_of
from dumpline.results import sheets
from dumpline.results.snapshot import Snapshot, read_roster

MAX_STEPS = 32
TIMES = ("seconds", "loading", "forward", "backward", "update", "waiting")


@dataclass(frozen=True, slots=True)
class RankGroup:
    ranks: Spans
    halt: Halt | None
    """That of the one that has been still for longest."""


def rank_groups(snapshot: Snapshot) -> list[RankGroup]:
    """The attempt's ranks, with those that stand at the same place together. The smallest group is first."""
    attempts, groups = snapshot.whole.attempts, dict[object, dict[int, Halt | None]]()
    key = attempts[-1 if snapshot.attempt is None else snapshot.attempt].roster if attempts else ""
    roster = read_roster(snapshot.blobs, key)
    for number in sorted(roster.all_ranks):
        halt = roster.ranks[number].halt if number in roster.ranks else None
        halt = None if halt and halt.state == "resumed" else halt
        groups.setdefault(halt and _place_of(halt), {})[number] = halt
    return [
        RankGroup(to_spans(halts), max(halts.values(), key=lambda halt: halt.still if halt else 0.0))
        for halts in sorted(groups.values(), key=len)
    ]


def _place_of(halt: Halt) -> tuple[object, ...]:
    """An error's message often has the rank or an address in it."""
    calls = [(call.op, call.seq, call.source) for call in halt.calls[-1:]]
    return halt.state, halt.has_ended, halt.step, halt.phase, halt.source, halt.error.partition(":")[0], *calls


def rank_times(snapshot: Snapshot, steps: Bounds = (None, None)) -> pa.Table:
    """A row for each rank, with its mean times in the first `MAX_STEPS` of those steps, and their number."""
    first, last = span_of(steps)
    numbers = snapshot.pages.numbers_of(first, last)
    tables, seen = [STEPS.empty_table()], set[int]()
    for table in map(page_reader(snapshot), numbers[:MAX_STEPS]):
        tables.append(table := sheets.between(table, first, last).filter(pc.field("seconds").is_valid()))
        if len(seen := seen.union(table["step"].to_pylist())) >= MAX_STEPS:
            break
    rows = sheets.between(pa.concat_tables(tables), first, max(sorted(seen)[:MAX_STEPS], default=first))
    means = rows.group_by("rank", use_threads=False).aggregate([("step", "count"), *((name, "mean") for name in TIMES)])
    return (
        means.select(["rank", "step_count", *(f"{name}_mean" for name in TIMES)])
        .rename_columns(["rank", "steps", *TIMES])
        .sort_by("rank")
    )
