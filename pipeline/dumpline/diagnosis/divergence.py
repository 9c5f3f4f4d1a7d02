"""The first difference between ranks in a tensor that had been equal on them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import pyarrow as pa

from dumpline.diagnosis.agreement import tensor_ids
from dumpline.diagnosis.causes import statistics_of
from dumpline.diagnosis.flow import Row
from dumpline.diagnosis.operators import COLLECTIVE, UPDATES
from dumpline.diagnosis.reading import Reading
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.stacks import user_frame
from dumpline.model.spans import describe, to_spans
from dumpline.model.tensors import STATE_ROLES, is_float
from dumpline.model.verdict import Finding
from dumpline.results.agreements import ranks_of
from dumpline.results.records import Closed, RankStep

WINDOW = 4
"""The earlier steps over which a tensor must have been equal."""


@dataclass(frozen=True, slots=True)
class _Split:
    tensor: str
    odd: list[int]
    rest: list[int]
    lockstep: bool
    """Whether these ranks had agreed on everything."""


class _Step:
    def __init__(self, agreement: pa.Table) -> None:
        self.rows: dict[str, Row] = {row["tensor"]: row for row in agreement.to_pylist()}
        self._ranks = ranks_of(agreement)
        self._groups = {"": dict.fromkeys(self._ranks, 0)}
        self._telling = [row for row in self.rows.values() if _is_telling(row)] or list(self.rows.values())

    def groups(self, spelled: str) -> dict[int, int]:
        """From each rank that has a tensor to a number that equal ones share."""
        if spelled not in self._groups:
            numbers = zip(self._ranks, map(int, spelled.split(",")), strict=True)
            self._groups[spelled] = {rank: number for rank, number in numbers if number >= 0}
        return self._groups[spelled]

    def agree(self, ranks: tuple[int, ...]) -> bool:
        patterns = map(self.groups, {row["groups"] for row in self._telling})
        return all(len({groups[rank] for rank in ranks if rank in groups}) < 2 for groups in patterns)

    def in_lockstep(self, ranks: tuple[int, ...]) -> bool:
        """Whether these ranks agree on everything, and on more than zeros."""
        return self.agree(ranks) and not all(row["zero"] for row in self._telling)


def _is_telling(row: Row) -> bool:
    """An optimizer's outputs and an operator's later ones may hold whatever was in memory, and so may their readers."""
    return row["side"] == "output" and row["tensor"].rsplit("|", 3)[1] == "0" and not UPDATES.match(row["op_type"])


def first_divergence(reading: Reading, window: list[Closed], now: Closed, entries: list[RankStep]) -> Finding | None:
    earlier = [_Step(reading.agreement(each.step, each.digest)) for each in window]
    step = _Step(reading.agreement(now.step, now.digest))
    by_rank = {entry.rank: entry for entry in entries}
    rows: dict[int, dict[str, Row]] = {}
    found = []
    for split in _splits(earlier, step):
        for rank in {split.odd[0], split.rest[0]} - rows.keys():
            table = reading.table(by_rank[rank])
            rows[rank] = dict(zip(tensor_ids(table), table.to_pylist(), strict=True))
        row = rows[split.odd[0]][split.tensor]
        flow = reading.graphs(by_rank[split.odd[0]]).get(row["graph"])
        node = flow.graph.positions.get(row["node"]) if flow else None
        if flow and node is not None and row["side"] == "output" and not _is_used(flow, node, row["slot"]):
            continue  # holds whatever was in memory
        if node is None and row["side"] == "output" and (row["slot"] or _is_scratch(row, split.tensor, step)):
            continue
        found.append((split, row, flow))
        if not _stands_for_a_weight(row, split, placed=node is not None):
            del found[:-1]
            break
    if not found:
        return None
    split, row, flow = found[0]
    differing = sum(1 for each in step.rows.values() if len(set(step.groups(each["groups"]).values())) > 1)
    return _finding(split, now.step, window[-1].step, row, rows[split.rest[0]][split.tensor], flow, differing)


def _splits(earlier: list[_Step], step: _Step) -> Iterator[_Split]:
    """In execution order."""
    lockstep: dict[tuple[int, ...], tuple[bool, bool]] = {}
    synchronised = cache(partial(_synchronised, earlier[-1], step))
    broken: dict[tuple[str | None, ...], list[list[list[int]]]] = {}
    for tensor, row in step.rows.items():
        if not row["groups"] or tensor not in earlier[-1].rows:
            continue
        history = [(each, each.rows[tensor]) for each in earlier if tensor in each.rows]
        course = (row["groups"], *(each.rows.get(tensor, {}).get("groups") for each in earlier))
        if course not in broken:
            broken[course] = _broken(
                [each.groups(past["groups"]) for each, past in history], step.groups(row["groups"])
            )
        for rest, *others in broken[course]:
            odd = sorted(rank for each in others for rank in each)
            ranks = (*rest, *odd)
            if ranks not in lockstep:
                lockstep[ranks] = all(each.in_lockstep(ranks) for each in earlier), step.agree(ranks)
            had_agreed, agree = lockstep[ranks]
            pasts = [past for _, past in history]
            if not agree and (had_agreed or _is_replicated(row, pasts, partial(synchronised, ranks))):
                yield _Split(tensor, odd, rest, had_agreed)


def _broken(earlier: list[dict[int, int]], now: dict[int, int]) -> list[list[list[int]]]:
    """For each set of ranks that had always agreed and no longer does, its pieces, largest first."""
    sets: dict[tuple[int, ...], dict[int, list[int]]] = {}
    for rank, number in now.items():
        if all(rank in groups for groups in earlier):
            sets.setdefault(tuple(groups[rank] for groups in earlier), {}).setdefault(number, []).append(rank)
    return [sorted(pieces.values(), key=len, reverse=True) for pieces in sets.values() if len(pieces) > 1]


def _synchronised(before: _Step, step: _Step, ranks: tuple[int, ...]) -> bool:
    """Whether some weight has changed, and in the same way on all of these ranks."""
    for tensor, row in step.rows.items():
        changed = tensor in before.rows and before.rows[tensor]["signature"] != row["signature"]
        if changed and row["role"] == "weight" and is_float(row["dtype"]) and not row["flat"]:
            groups = step.groups(row["groups"])
            if groups.keys() >= set(ranks) and len({groups[rank] for rank in ranks}) == 1:
                return True
    return False


def _is_replicated(row: Row, history: list[Row], synchronised: Callable[[], bool]) -> bool:
    """Among ranks that differ by design, whether a tensor was equal by design too, and not by chance."""
    if not is_float(row["dtype"]) or row["role"] in ("input", "constant"):
        return False
    values = len({past["signature"] for past in history if not past["zero"]})
    if row["side"] == "output" and COLLECTIVE.match(row["op_type"]):
        return values > 0
    if row["role"] in STATE_ROLES:
        # An operator's input shows a weight before its first update, when ranks that never synchronise agree too.
        varied = not all(past["flat"] for past in history)
        return values > 1 or (varied and (row["side"] == "output" or len(history) > 1 or synchronised()))
    return bool(row["count"] > 1 and values >= (2 if row["role"] == "gradient" else 3))


def _stands_for_a_weight(row: Row, split: _Split, placed: bool) -> bool:
    """Whether a weight's own record, if one differs too, would say more."""
    if row["op_type"] in ("Parameter", ""):
        return False
    if row["side"] == "input":
        return not split.lockstep and not (placed and row["role"] in STATE_ROLES)
    return bool(UPDATES.match(row["op_type"])) or not (split.lockstep or COLLECTIVE.match(row["op_type"]))


def _is_scratch(row: Row, tensor: str, step: _Step) -> bool:
    """An optimizer with one output returns the weight. One with several may write none of them."""
    return bool(UPDATES.match(row["op_type"])) and tensor.replace("|output|0|", "|output|1|") in step.rows


def _is_used(flow: Dataflow, node: int, slot: int) -> bool:
    if len(flow.graph.outputs[node]) < 2 or (node, slot) in flow.results:
        return True
    return any(output == slot for output, _, _ in flow.consumers.get(node, ()))


def _finding(
    split: _Split, step: int, before: int, row: Row, other: Row, flow: Dataflow | None, differing: int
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
    odd, rest = (describe("rank", to_spans(each)) for each in (split.odd, split.rest))
    summary = f"{what} differs on {odd} from {rest}; it was equal at step {before}"
    if len(split.rest) <= len(split.odd):
        summary += ". With no majority, either side may be the wrong one"
    evidence = {
        "side": row["side"],
        "slot": row["slot"],
        "producer": producer,
        "odd_ranks": split.odd,
        "other_ranks": split.rest,
        "tensor": statistics_of(row),
        "other": statistics_of(other),
        "last_equal_step": before,
        "spread": {"tensors": differing},
    }
    source = str(frame) if frame else None
    return Finding("divergence", "fault", split.odd[0], step, row["node"], source, summary, evidence)
