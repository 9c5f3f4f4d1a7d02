"""Which tensors have ceased to be equal across ranks, having been so by design."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial

import pyarrow as pa

from dumpline.diagnosis.flow import Row
from dumpline.diagnosis.operators import COLLECTIVE, UPDATES
from dumpline.diagnosis.weight_names import is_running_statistic, layer_of
from dumpline.model.tensors import STATE_ROLES, is_float
from dumpline.results.agreements import ranks_of


@dataclass(frozen=True, slots=True)
class Split:
    tensor: str
    odd: list[int]
    rest: list[int]
    lockstep: bool
    """Whether these ranks had agreed on everything."""


class Step:
    def __init__(self, agreement: pa.Table) -> None:
        self.rows: dict[str, Row] = {row["tensor"]: row for row in agreement.to_pylist()}
        self._ranks = ranks_of(agreement)
        self._groups = {"": dict.fromkeys(self._ranks, 0)}
        self._apart: dict[tuple[int, ...], bool] = {}
        self._telling = [row for row in self.rows.values() if _is_telling(row)] or list(self.rows.values())

    @cached_property
    def weights(self) -> dict[str, Row]:
        """The weights' own rows."""
        own = (row for row in self.rows.values() if row["role"] == "weight" and row["op_type"] in ("Parameter", ""))
        return {row["tensor"]: row for row in own if is_float(row["dtype"]) and row["tensor"].endswith("|0|0")}

    @cached_property
    def layers(self) -> dict[str, list[Row]]:
        layers: dict[str, list[Row]] = {}
        for tensor, row in self.weights.items():
            layers.setdefault(layer_of(name_of(tensor)), []).append(row)
        return layers

    @property
    def differing(self) -> int:
        return sum(1 for row in self.rows.values() if len(set(self.groups(row["groups"]).values())) > 1)

    def groups(self, spelled: str) -> dict[int, int]:
        """From each rank that has a tensor to a number that equal ones share."""
        if spelled not in self._groups:
            numbers = zip(self._ranks, map(int, spelled.split(",")), strict=True)
            self._groups[spelled] = {rank: number for rank, number in numbers if number >= 0}
        return self._groups[spelled]

    def layer_groups(self, tensor: str) -> str:
        """The ranks that hold the same layer as a weight, going by its layer's other weights. Else all ranks.

        The stages of a pipeline may have layers of one name, whose biases all begin as zeros.
        """
        layer = self.layers[layer_of(name_of(tensor))] if tensor in self.weights else []
        others = (row["groups"] for row in layer if row["tensor"] != tensor and _is_varied_weight(row))
        return next((each for each in others if 2 * len(set(self.groups(each).values())) <= len(self._ranks)), "")

    def agree(self, ranks: tuple[int, ...]) -> bool:
        patterns = map(self.groups, {row["groups"] for row in self._telling})
        return all(len({groups[rank] for rank in ranks if rank in groups}) < 2 for groups in patterns)

    def in_lockstep(self, ranks: tuple[int, ...]) -> bool:
        """Whether these ranks agree on everything, and on more than zeros."""
        return self.agree(ranks) and not all(row["zero"] for row in self._telling)

    def is_equal(self, row: Row, ranks: tuple[int, ...]) -> bool:
        groups = self.groups(row["groups"])
        return groups.keys() >= set(ranks) and len({groups[rank] for rank in ranks}) == 1

    def trained_apart(self, ranks: tuple[int, ...]) -> bool:
        """Whether most weights differ between these ranks."""
        if ranks not in self._apart:
            weights = [row for row in self.rows.values() if _is_varied_weight(row)]
            weights = [row for row in weights if row["side"] == "output"] or weights
            weights = [row for row in weights if self.groups(row["groups"]).keys() >= set(ranks)]
            self._apart[ranks] = 2 * sum(self.is_equal(row, ranks) for row in weights) < len(weights)
        return self._apart[ranks]


def name_of(tensor: str) -> str:
    return tensor.rsplit("|", 4)[0]


def _is_varied_weight(row: Row) -> bool:
    varied = row["role"] == "weight" and is_float(row["dtype"]) and not row["flat"] and bool(row["count"])
    return varied and not is_running_statistic(row["tensor"])


def _is_telling(row: Row) -> bool:
    """An optimizer's outputs and an operator's later ones may hold whatever was in memory, and so may their readers."""
    return row["side"] == "output" and row["tensor"].rsplit("|", 3)[1] == "0" and not UPDATES.match(row["op_type"])


def splits(earlier: list[Step], step: Step) -> Iterator[Split]:
    """In execution order."""
    lockstep: dict[tuple[int, ...], tuple[bool, bool]] = {}
    synchronised = cache(partial(_synchronised, earlier[-1], step))
    broken: dict[tuple[str | None, ...], list[list[list[int]]]] = {}
    for tensor, row in step.rows.items():
        if not row["groups"] or tensor not in earlier[-1].rows:
            continue
        history = [(each, each.rows[tensor]) for each in earlier if tensor in each.rows]
        pasts = [past for _, past in history]
        peers = step.layer_groups(tensor) if all(past["flat"] for past in pasts) else ""
        course = (row["groups"], peers, *(each.rows.get(tensor, {}).get("groups") for each in earlier))
        if course not in broken:
            partitions = [step.groups(peers), *(each.groups(past["groups"]) for each, past in history)]
            broken[course] = _broken(partitions, step.groups(row["groups"]))
        for rest, *others in broken[course]:
            odd = sorted(rank for each in others for rank in each)
            ranks = (*rest, *odd)
            if ranks not in lockstep:
                lockstep[ranks] = all(each.in_lockstep(ranks) for each in earlier), step.agree(ranks)
            had_agreed, agree = lockstep[ranks]
            by_chance = _is_barely_trained(row, pasts) and earlier[-1].trained_apart(ranks)
            replicated = _is_replicated(row, pasts, partial(synchronised, ranks))
            replicated |= _leaves_its_first_value(row, pasts, earlier[-1], ranks) and synchronised(ranks)
            frozen = _is_frozen(row, pasts, len(rest) > len(odd))
            if row["sharded"] and len({past["signature"] for past in pasts if not past["flat"]}) < 2:
                continue  # shards that begin as all ones, or all zeros, are equal by chance
            if not agree and (had_agreed or frozen or (replicated and not by_chance)):
                yield Split(tensor, odd, rest, had_agreed)


def _broken(earlier: list[dict[int, int]], now: dict[int, int]) -> list[list[list[int]]]:
    """For each set of ranks that had always agreed and no longer does, its pieces, largest first."""
    sets: dict[tuple[int, ...], dict[int, list[int]]] = {}
    for rank, number in now.items():
        if all(rank in groups for groups in earlier):
            sets.setdefault(tuple(groups[rank] for groups in earlier), {}).setdefault(number, []).append(rank)
    return [sorted(pieces.values(), key=len, reverse=True) for pieces in sets.values() if len(pieces) > 1]


def _synchronised(before: Step, step: Step, ranks: tuple[int, ...]) -> bool:
    """Whether some weight has changed in the same way on all of these ranks, and most are still equal."""
    for tensor, row in step.rows.items():
        changed = tensor in before.rows and before.rows[tensor]["signature"] != row["signature"]
        if changed and _is_varied_weight(row) and step.is_equal(row, ranks):
            return not step.trained_apart(ranks)
    return False


def _is_barely_trained(row: Row, history: list[Row]) -> bool:
    """Adam's first step depends only on the gradient's signs, so ranks with different data may take it alike."""
    if row["side"] == "input" and len(history) == 2:
        return bool(history[0]["signature"] != history[1]["signature"])
    return len(history) == 1 and not COLLECTIVE.match(row["op_type"])


def _leaves_its_first_value(row: Row, history: list[Row], before: Step, ranks: tuple[int, ...]) -> bool:
    """Whether it is a weight that had held one value, as a new bias does, in a layer that is not sharded."""
    if row["tensor"] not in before.weights or is_running_statistic(row["tensor"]):
        return False
    layer = before.layers[layer_of(name_of(row["tensor"]))]
    return all(past["flat"] for past in history) and all(before.is_equal(each, ranks) for each in layer)


def _is_frozen(row: Row, history: list[Row], majority: bool) -> bool:
    """Whether a weight kept one value on all ranks, as it still does on the lowest or on most."""
    if row["side"] != "input" or row["role"] != "weight" or len(history) < 2 or history[0]["zero"]:
        return False
    values = {past["signature"] for past in history}
    return is_float(row["dtype"]) and len(values) == 1 and (majority or row["signature"] in values)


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
        changing = values > 1 and (varied or row["count"] == 1)  # weight decay alone keeps all ones equal
        return changing or (varied and (row["side"] == "output" or len(history) > 1 or synchronised()))
    return bool(row["count"] > 1 and values >= (2 if row["role"] == "gradient" else 3))
