"""The first difference between ranks in a tensor that had been equal on them."""

from collections.abc import Iterable
from typing import Any

from dumpline.diagnosis.agreement import tensor_ids
from dumpline.diagnosis.evidence import occurrence_of, source_of, statistics_of
from dumpline.diagnosis.flow import Row, details_of
from dumpline.diagnosis.operators import ALLOCATES, COLLECTIVE, UPDATES, plain_name
from dumpline.diagnosis.reading import Reading
from dumpline.diagnosis.splits import Split, Step, splits
from dumpline.graph.dataflow import Dataflow
from dumpline.model.spans import describe, to_spans
from dumpline.model.tensors import STATE_ROLES
from dumpline.model.verdict import Finding
from dumpline.results.records import Closed, RankStep

WINDOW = 4
"""The earlier steps over which a tensor must have been equal."""


def first_divergence(reading: Reading, window: list[Closed], now: Closed, entries: list[RankStep]) -> Finding | None:
    earlier = [Step(reading.agreement(each.step, each.digest)) for each in window]
    step = Step(reading.agreement(now.step, now.digest))
    by_rank = {entry.rank: entry for entry in entries}
    rows: dict[int, dict[str, Row]] = {}
    found, sharded = [], any(row["sharded"] for row in step.weights.values())
    for split in splits(earlier, step):
        for rank in {split.odd[0], split.rest[0]} - rows.keys():
            table = reading.table(by_rank[rank])
            rows[rank] = dict(zip(tensor_ids(table), table.to_pylist(), strict=True))
        row = rows[split.odd[0]][split.tensor]
        flow = reading.graphs(by_rank[split.odd[0]]).get(row["graph"])
        node = flow.graph.locate(row["node"], row["occurrence"])[0] if flow else None
        if flow and node is not None and row["side"] == "output" and not _is_used(flow, node, row["slot"]):
            continue  # holds whatever was in memory
        if ALLOCATES.match(row["op_type"]) or _has_late_checksum(row, rows[split.rest[0]][split.tensor]):
            continue
        if node is None and row["side"] == "output" and (row["slot"] or _is_scratch(row, split.tensor, step)):
            continue
        found.append((split, row, flow))
        if not _stands_for_a_weight(row, split, placed=node is not None and not sharded):
            del found[:-1]
            break
    if not found:
        return None
    split, row, flow = found[0]
    what, source, producer = _place_of(row, flow)
    other, before = rows[split.rest[0]][split.tensor], window[-1].step
    remark, evidence = sides_of(split.odd, split.rest, row, other, synchronisation(rows[split.odd[0]].values()))
    evidence |= {"producer": producer, "last_equal_step": before, "spread": {"tensors": step.differing}}
    summary = f"{differs(what, split.odd, split.rest)}; it was equal at step {before}{remark}"
    return Finding("divergence", "fault", split.odd[0], now.step, row["node"], source, summary, evidence)


def synchronisation(rows: Iterable[Row]) -> dict[str, bool | None]:
    """What the recorder says of each weight's gradient."""
    details = (details_of(row) for row in rows if row["op_type"] == "Gradient")
    return {each["weight"]: each.get("synchronised") for each in details if "weight" in each}


def differs(what: str, odd: list[int], rest: list[int]) -> str:
    return f"{what} differs on {describe('rank', to_spans(odd))} from {describe('rank', to_spans(rest))}"


def sides_of(
    odd: list[int], rest: list[int], row: Row, other: Row, synchronised: dict[str, bool | None]
) -> tuple[str, dict[str, Any]]:
    """The end of a divergence's summary, and its evidence of the two sides."""
    remark = ". With no majority, either side may be the wrong one" * (len(rest) <= len(odd))
    if set(synchronised.values()) == {False}:
        remark = ". No gradient was synchronised. Call the model through its DDP wrapper, and outside no_sync"
    elif synchronised.get(row["node"]) is False:
        remark = ". Its gradient was left out of the synchronisation"
    return remark, {
        "side": row["side"],
        "slot": row["slot"],
        **occurrence_of(row["occurrence"]),
        "odd_ranks": odd,
        "other_ranks": rest,
        "tensor": statistics_of(row),
        "other": statistics_of(other),
        "synchronised": synchronised.get(row["node"]),
    }


def _stands_for_a_weight(row: Row, split: Split, placed: bool) -> bool:
    """Whether a weight's own record, if one differs too, would say more. `placed` is whether a reader shows it."""
    if row["op_type"] in ("Parameter", ""):
        return False
    if row["side"] == "input":
        return not split.lockstep and not (placed and row["role"] in STATE_ROLES)
    return bool(UPDATES.match(row["op_type"])) or not (split.lockstep or COLLECTIVE.match(row["op_type"]))


def _has_late_checksum(row: Row, other: Row) -> bool:
    """Whether only the checksum of an input differs, which the call then wrote over.

    A dump that has only statistics may take the checksum on another thread, before or after the call.
    """
    op_type, is_reported = row["op_type"], row["nan_count"] is None
    is_in_place = op_type.endswith("_") and not op_type.endswith("__") and row["slot"] == 0
    overwrites = is_in_place or (plain_name(op_type).startswith(("batchnorm", "instancenorm")) and row["slot"] > 0)
    same = all(row[name] == other[name] for name in ("min", "max", "mean", "l2"))
    return bool(row["side"] == "input" and is_reported and overwrites and same)


def _is_scratch(row: Row, tensor: str, step: Step) -> bool:
    """An optimizer with one output returns the weight. One with several may write none of them."""
    return bool(UPDATES.match(row["op_type"])) and tensor.replace("|output|0|", "|output|1|") in step.rows


def _is_used(flow: Dataflow, node: int, slot: int) -> bool:
    if len(flow.graph.outputs[node]) < 2 or (node, slot) in flow.results:
        return True
    return any(output == slot for output, _, _ in flow.consumers.get(node, ()))


def _place_of(row: Row, flow: Dataflow | None) -> tuple[str, str | None, str | None]:
    """The tensor in words, its source line, and for an input, the node that it comes from."""
    what = row["node"]
    if row["op_type"] not in ("", "Parameter"):
        what = f"{row['side'].capitalize()} {row['slot']} of {row['op_type']}"
    if not flow or (node := flow.graph.locate(row["node"], row["occurrence"])[0]) is None:
        return what, None, None
    feeds = (each for slot, (each, _) in flow.feeds(node) if slot == row["slot"] and row["side"] == "input")
    if producer := next((flow.graph.row_name(each)[0] for each in feeds), None):
        what += f" ({producer.rpartition('/')[2]})"
    return what, source_of(flow.graph.stacks[node]), producer
