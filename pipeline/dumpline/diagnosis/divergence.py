"""The first difference between ranks in a tensor that had been equal on them."""

import json
from collections.abc import Iterable

from dumpline.diagnosis.agreement import tensor_ids
from dumpline.diagnosis.causes import statistics_of
from dumpline.diagnosis.flow import Row
from dumpline.diagnosis.operators import ALLOCATES, COLLECTIVE, UPDATES
from dumpline.diagnosis.reading import Reading
from dumpline.diagnosis.splits import Split, Step, splits
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.stacks import user_frame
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
        node = flow.graph.positions.get(row["node"]) if flow else None
        if flow and node is not None and row["side"] == "output" and not _is_used(flow, node, row["slot"]):
            continue  # holds whatever was in memory
        if ALLOCATES.match(row["op_type"]):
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
    other, synchronised = rows[split.rest[0]][split.tensor], was_synchronised(rows[split.odd[0]].values(), row["node"])
    return _finding(split, now.step, window[-1].step, row, other, flow, step.differing, synchronised)


def was_synchronised(rows: Iterable[Row], weight: str) -> bool | None:
    """What the recorder says of a weight's gradient."""
    details = (json.loads(row["details"]) for row in rows if row["op_type"] == "Gradient" and row["details"])
    return next((each.get("synchronised") for each in details if each.get("weight") == weight), None)


def summary_of(what: str, odd: list[int], rest: list[int], past: str, synchronised: bool | None) -> str:
    sides = (describe("rank", to_spans(each)) for each in (odd, rest))
    summary = f"{what} differs on {' from '.join(sides)}; {past}"
    if synchronised is False:
        return f"{summary}. Its gradient was left out of the synchronisation"
    return summary + ". With no majority, either side may be the wrong one" * (len(rest) <= len(odd))


def _stands_for_a_weight(row: Row, split: Split, placed: bool) -> bool:
    """Whether a weight's own record, if one differs too, would say more. `placed` is whether a reader shows it."""
    if row["op_type"] in ("Parameter", ""):
        return False
    if row["side"] == "input":
        return not split.lockstep and not (placed and row["role"] in STATE_ROLES)
    return bool(UPDATES.match(row["op_type"])) or not (split.lockstep or COLLECTIVE.match(row["op_type"]))


def _is_scratch(row: Row, tensor: str, step: Step) -> bool:
    """An optimizer with one output returns the weight. One with several may write none of them."""
    return bool(UPDATES.match(row["op_type"])) and tensor.replace("|output|0|", "|output|1|") in step.rows


def _is_used(flow: Dataflow, node: int, slot: int) -> bool:
    if len(flow.graph.outputs[node]) < 2 or (node, slot) in flow.results:
        return True
    return any(output == slot for output, _, _ in flow.consumers.get(node, ()))


def _finding(
    split: Split,
    step: int,
    before: int,
    row: Row,
    other: Row,
    flow: Dataflow | None,
    differing: int,
    synchronised: bool | None,
) -> Finding:
    what, frame, producer = row["node"], None, None
    if row["op_type"] not in ("", "Parameter"):
        what = f"{row['side'].capitalize()} {row['slot']} of {row['op_type']}"
    if flow and (node := flow.graph.positions.get(row["node"])) is not None:
        frame = user_frame(flow.graph.stacks[node])
        feeds = [each for slot, (each, _) in flow.feeds(node) if slot == row["slot"] and row["side"] == "input"]
        if feeds:
            producer = flow.graph.names[feeds[0]]
            what += f" ({producer.rpartition('/')[2]})"
    summary = summary_of(what, split.odd, split.rest, f"it was equal at step {before}", synchronised)
    evidence = {
        "side": row["side"],
        "slot": row["slot"],
        "producer": producer,
        "odd_ranks": split.odd,
        "other_ranks": split.rest,
        "tensor": statistics_of(row),
        "other": statistics_of(other),
        "last_equal_step": before,
        "synchronised": synchronised,
        "spread": {"tensors": differing},
    }
    source = str(frame) if frame else None
    return Finding("divergence", "fault", split.odd[0], step, row["node"], source, summary, evidence)
