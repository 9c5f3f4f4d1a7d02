"""The first difference between ranks in a tensor that had been equal on them."""

from dumpline.diagnosis.reader import Reader
from dumpline.diagnosis.rules.divergence.agreement import Agreement, ComparedStep, RankRows
from dumpline.diagnosis.rules.divergence.splits import Split, splits
from dumpline.diagnosis.rules.divergence.wording import Difference, finding_for
from dumpline.graph.step import Call, StepGraph
from dumpline.model.rows import Row
from dumpline.model.tensors import STATE_ROLES
from dumpline.model.verdict import Finding
from dumpline.results.records import Closed

UPDATES_ALIKE = 2
"""A weight that is free to differ is a copy all the same once it has changed alike on its ranks so many times."""


def new_divergence(reader: Reader, window: list[Closed], step: ComparedStep) -> Finding | None:
    rank_rows = RankRows(reader, step.ranks)
    earlier, now = (
        [Agreement(reader, closed, rank_rows) for closed in window],
        Agreement(reader, step.closed, rank_rows),
    )
    chosen, has_shards = None, any(row["sharded"] for row in now.weights.values())
    for split in splits(earlier, now, rank_rows):
        row, other = rank_rows.row(split.odd[0], split.tensor), rank_rows.row(split.rest[0], split.tensor)
        assert row and other
        call = rank_rows.view(split.odd[0]).graph.call_of(row)
        if _is_noise(call, row, other) or (not split.declared and _is_free(call, row, split, earlier, rank_rows)):
            continue
        if not _stands_for_a_weight(call, row, split, has_shards):
            chosen = split
            break
        chosen = chosen or split
    if not chosen:
        return None
    last = window[-1].step
    return finding_for(
        Difference(chosen.tensor, chosen.odd, chosen.rest, f"it was equal at step {last}", last), now, rank_rows
    )


def _is_noise(call: Call, row: Row, other: Row) -> bool:
    """True for uninitialised memory, and for an input of which only a checksum that was taken too late differs."""
    if row["side"] == "output":
        return row["slot"] in call.uninitialised or (row["slot"] > 0 and not call.graph_node)
    is_racy = row["slot"] in call.facts.racy_inputs and row["nan_count"] is None
    return "allocates" in call.traits or (
        is_racy and all(row[name] == other[name] for name in ("min", "max", "mean", "l2"))
    )


def _is_free(call: Call, row: Row, split: Split, earlier: list[Agreement], rank_rows: RankRows) -> bool:
    """True if the row shows a weight that need not be equal across ranks."""
    graphs = [rank_rows.view(ranks[0]).graph for ranks in (split.odd, split.rest)]
    if not (weight := _weight_shown(call, row, graphs[0])):
        return False
    updates_alike = len({step.rows[split.tensor]["signature"] for step in earlier if split.tensor in step.rows}) - 1
    if earlier[-1].may_differ(weight.facts):
        return updates_alike < UPDATES_ALIKE
    if not updates_alike and weight.node in graphs[0].updates:  # shards may begin equal, and wait out a warm-up
        return earlier[-1].hold_shards((*split.rest, *split.odd))
    return _is_only_kept(weight, graphs)


def _weight_shown(call: Call, row: Row, graph: StepGraph) -> Call | None:
    """The weight that a row is a record of, or whose gradient or update it is."""
    if call.facts.weight:
        return next((other for other in graph.dumped if other.is_parameter and other.node == call.facts.weight), None)
    given = call.arguments.get((row["slot"], 0)) if row["side"] == "input" else None
    source = given.value.call if given else call
    return source if source and source.is_parameter and source.role == "weight" else None


def _is_only_kept(weight: Call, graphs: list[StepGraph]) -> bool:
    """True if neither side trains it and one doesn't even read it, as with an average that one rank keeps."""
    if not all(graph.coverage.whole_step for graph in graphs):
        return False
    if any(call.facts.weight == weight.node for graph in graphs for call in graph.calls):
        return False
    return not all(any(read.node == weight.node for read in graph.readers) for graph in graphs)


def _stands_for_a_weight(call: Call, row: Row, split: Split, has_shards: bool) -> bool:
    """True if a weight's own record, where one differs too, would say more."""
    if call.facts.is_tensor:
        return False
    if row["side"] == "input":
        names_weight = bool(call.graph_node) and not has_shards and row["role"] in STATE_ROLES
        return not split.lockstep and not names_weight
    return call.kind == "update" or not (split.lockstep or call.kind == "collective")
