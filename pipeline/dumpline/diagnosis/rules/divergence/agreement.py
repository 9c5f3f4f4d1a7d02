"""One step as its ranks were compared: which of them hold equal values of each tensor."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from dumpline.diagnosis.reader import Reader, StepView
from dumpline.diagnosis.rows import Rows
from dumpline.graph.facts import Facts
from dumpline.model.rows import Row
from dumpline.model.tensors import is_float
from dumpline.results.agreements import ranks_of
from dumpline.results.records import Closed, RankStep
from dumpline.results.segments import tensor_ids

Ranks = tuple[int, ...]
Partition = dict[int, int]
"""From each rank that has a tensor to a number that equal ones share."""

_UNKNOWN = Facts("operator")


@dataclass(frozen=True, slots=True)
class ComparedStep:
    closed: Closed
    ranks: list[RankStep]


class RankRows:
    """The rows of one step's ranks, and their facts, by tensor id."""

    def __init__(self, reader: Reader, ranks: list[RankStep]) -> None:
        self._reader, self.entries = reader, {entry.rank: entry for entry in ranks if entry.parts}
        self._facts: dict[object, dict[str, Facts]] = {}
        self._alike = {rank: _structure(entry) for rank, entry in self.entries.items()}

    def view(self, rank: int) -> StepView:
        return self._reader.step(self.entries[rank])

    def row(self, rank: int, tensor: str) -> Row | None:
        rows = self.view(rank).rows
        return None if (at := rows.per_layout(_positions).get(tensor)) is None else rows.dicts[at]

    def id_of(self, rank: int, row: Row) -> str:
        return str(self.view(rank).rows.per_layout(_ids)[row["order"]])

    def facts_on(self, rank: int) -> dict[str, Facts]:
        """Only one rank is read of those that have the same tensors and graphs."""
        if self._alike[rank] not in self._facts:
            rows = self.view(rank).rows
            self._facts[self._alike[rank]] = dict(zip(rows.per_layout(_ids), rows.facts, strict=True))
        return self._facts[self._alike[rank]]

    @cached_property
    def facts(self) -> dict[str, Facts]:
        """Each as the lowest rank that has the tensor states them."""
        lowest = {alike: rank for rank, alike in reversed(self._alike.items())}
        return {
            tensor: facts
            for rank in sorted(lowest.values(), reverse=True)
            for tensor, facts in self.facts_on(rank).items()
        }

    def declared_replicas(self, tensor: str, ranks: Iterable[int]) -> list[list[int]]:
        """The sets of those ranks that the job declares to hold copies of one weight."""
        sets: dict[object, list[int]] = {}
        for rank in ranks if self.facts.get(tensor, _UNKNOWN).placement.replicas else ():
            if group := self.facts_on(rank).get(tensor, _UNKNOWN).placement.replicas:
                sets.setdefault((group, group.first(rank)), []).append(rank)
        return [members for members in sets.values() if len(members) > 1]


class Agreement:
    def __init__(self, reader: Reader, closed: Closed, rank_rows: RankRows) -> None:
        """`rank_rows` may be those of a step nearby, since a tensor's facts don't change."""
        table, self._rank_rows = reader.agreement(closed), rank_rows
        self.rows: dict[str, Row] = {row["tensor"]: row for row in table.to_pylist()}
        self.ranks = ranks_of(table)
        self._partitions = {"": dict.fromkeys(self.ranks, 0)}
        self._apart: dict[Ranks, bool] = {}
        self._sharded: dict[Ranks, bool] = {}

    def facts(self, row: Row) -> Facts:
        return self._rank_rows.facts.get(row["tensor"], _UNKNOWN)

    @cached_property
    def weights(self) -> dict[str, Row]:
        """The weights' own rows."""
        own = (row for row in self.rows.values() if row["role"] == "weight" and self.facts(row).is_tensor)
        return {row["tensor"]: row for row in own if is_float(row["dtype"]) and row["tensor"].endswith("|0|0")}

    @property
    def differing(self) -> int:
        return sum(1 for row in self.rows.values() if len(set(self.partition(row).values())) > 1)

    def layer(self, weight: Row) -> list[Row]:
        return self._layers[self.facts(weight).layer]

    def partition(self, row: Row) -> Partition:
        return self.parse(row["groups"])

    def parse(self, groups: str) -> Partition:
        if groups not in self._partitions:
            numbers = zip(self.ranks, map(int, groups.split(",")), strict=True)
            self._partitions[groups] = {rank: number for rank, number in numbers if number >= 0}
        return self._partitions[groups]

    def pieces(self, row: Row, ranks: Iterable[int]) -> list[list[int]]:
        """Those ranks by the value that they hold, most first."""
        return sorted(meet(ranks, [self.partition(row)]), key=len, reverse=True)

    def layer_groups(self, row: Row) -> str:
        """The ranks that hold the same layer as a weight, going by its layer's other weights. Else all ranks.

        The stages of a pipeline may have layers of one name, whose biases all begin as zeros.
        """
        layer = self.layer(row) if row["tensor"] in self.weights else []
        others = (other for other in layer if other is not row and self.is_varied_weight(other))
        shared = (
            other["groups"] for other in others if 2 * len(set(self.partition(other).values())) <= len(self.ranks)
        )
        return next(shared, "")

    def agree(self, ranks: Ranks) -> bool:
        partitions = map(self.parse, {row["groups"] for row in self._telling})
        return all(len({partition[rank] for rank in ranks if rank in partition}) < 2 for partition in partitions)

    def in_lockstep(self, ranks: Ranks) -> bool:
        """True if these ranks agree on everything, and on more than zeros."""
        return self.agree(ranks) and not all(row["zero"] for row in self._telling)

    def is_equal(self, row: Row, ranks: Ranks) -> bool:
        partition = self.partition(row)
        return partition.keys() >= set(ranks) and len({partition[rank] for rank in ranks}) == 1

    def trained_apart(self, ranks: Ranks) -> bool:
        """True if most weights differ between these ranks."""
        if ranks not in self._apart:
            weights = [row for row in self.rows.values() if self.is_varied_weight(row)]
            weights = [row for row in weights if row["side"] == "output"] or weights
            weights = [row for row in weights if self.partition(row).keys() >= set(ranks)]
            self._apart[ranks] = 2 * sum(self.is_equal(row, ranks) for row in weights) < len(weights)
        return self._apart[ranks]

    def hold_shards(self, ranks: Ranks) -> bool:
        """True if these ranks exchange activations, and read different values of some weight."""
        if ranks not in self._sharded:
            read = (row for row in self.rows.values() if row["side"] == "input" and self.is_varied_weight(row))
            self._sharded[ranks] = self.exchanges_activations and any(len(self.pieces(row, ranks)) > 1 for row in read)
        return self._sharded[ranks]

    def may_differ(self, weight: Facts) -> bool:
        """True if the job exempts a weight from data parallelism, and it is frozen or may be a shard or an expert."""
        return weight.placement.exempt and (weight.frozen or self.exchanges_activations)

    def is_varied_weight(self, row: Row) -> bool:
        is_varied = row["role"] == "weight" and is_float(row["dtype"]) and not row["flat"] and bool(row["count"])
        return is_varied and not self.facts(row).running_statistic

    @cached_property
    def collectives(self) -> list[tuple[Row, bool]]:
        """Their rows, each with whether it belongs to an all-reduce in or after the backward pass."""
        found, in_backward = [], False
        for row in self.rows.values():
            in_backward |= row["role"] == "gradient"
            if (facts := self.facts(row)).kind == "collective":
                found.append((row, in_backward and facts.operator.name == "allreduce"))
        return found

    @cached_property
    def reduces_only_gradients(self) -> bool:
        """True if the job exchanges values, and nothing but gradients."""
        has_hidden = any(self.facts(row).collectives for row in self.rows.values() if row["role"] == "activation")
        return bool(self.collectives) and all(of_gradient for _, of_gradient in self.collectives) and not has_hidden

    @cached_property
    def exchanges_activations(self) -> bool:
        """True if a forward pass sends more than single numbers between ranks."""
        activations = ((row, self.facts(row)) for row in self.rows.values() if row["role"] == "activation")
        return any(facts.collectives or (facts.kind == "collective" and row["count"] > 1) for row, facts in activations)

    @cached_property
    def _layers(self) -> dict[str, list[Row]]:
        layers: dict[str, list[Row]] = {}
        for row in self.weights.values():
            layers.setdefault(self.facts(row).layer, []).append(row)
        return layers

    @cached_property
    def _telling(self) -> list[Row]:
        """An optimizer's outputs and an operator's later ones may hold whatever was in memory."""
        firsts = (
            row for row in self.rows.values() if row["side"] == "output" and row["tensor"].rsplit("|", 3)[1] == "0"
        )
        return [row for row in firsts if self.facts(row).kind != "update"] or list(self.rows.values())


def meet(ranks: Iterable[int], partitions: list[Partition]) -> Iterator[list[int]]:
    """The sets of ranks that are together in every partition."""
    sets: dict[tuple[int, ...], list[int]] = {}
    for rank in ranks:
        if all(rank in partition for partition in partitions):
            sets.setdefault(tuple(partition[rank] for partition in partitions), []).append(rank)
    return iter(sets.values())


def _structure(entry: RankStep) -> object:
    return tuple(summary.layout for summary in entry.summaries), tuple(entry.graphs.values())


def _ids(rows: Rows) -> list[str]:
    return tensor_ids(rows.table)


def _positions(rows: Rows) -> dict[str, int]:
    return {tensor: at for at, tensor in enumerate(rows.per_layout(_ids))}
