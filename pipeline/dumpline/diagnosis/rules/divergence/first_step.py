"""Weights that should be equal across ranks, and already differ at the first dumped step.

No earlier step shows that they were replicated. The job may declare it; else the weights around them, and how they
began, must show it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from dumpline.diagnosis.evidence import MAX_NAMES
from dumpline.diagnosis.reader import Reader
from dumpline.diagnosis.rules.divergence.agreement import Agreement, ComparedStep, RankRows, meet
from dumpline.diagnosis.rules.divergence.wording import Difference, finding_for, synchronisation
from dumpline.graph.step import Call, StepGraph
from dumpline.model.rows import Row
from dumpline.model.verdict import Finding

DRIFT_STEPS = 5
"""Copies that began equal are no further apart than this many steps' movement. Shards are far further."""
SAMPLED_RANKS = 4

_BEGAN_EQUAL = "it was equal as this step began"
_OTHERS_EQUAL = "no earlier step was dumped, but the other weights are equal"


@dataclass(frozen=True, slots=True)
class _Unequal:
    tensor: str
    pieces: list[list[int]]
    """The ranks that hold each value, most first."""
    past: str
    certain: bool = True


def first_divergence(reader: Reader, first: ComparedStep, second: ComparedStep) -> Finding | None:
    search = _Search(reader, first, second)
    if not (found := next(filter(None, search.candidates()), None)):
        return None
    tensor, pieces = found[0].tensor, found[0].pieces
    odd = sorted(rank for piece in pieces[1:] for rank in piece)
    rows = filter(None, (search.rank_rows.row(odd[0], unequal.tensor) for unequal in found))
    also = list(dict.fromkeys(row["node"] for row in rows))[1:MAX_NAMES]
    difference = Difference(tensor, odd, pieces[0], found[0].past, None, also, found[0].certain)
    return finding_for(difference, search.step, search.rank_rows)


class _Search:
    def __init__(self, reader: Reader, first: ComparedStep, second: ComparedStep) -> None:
        self._number = first.closed.step
        self.rank_rows, self._next_rows = RankRows(reader, first.ranks), RankRows(reader, second.ranks)
        self.step, self._next = (Agreement(reader, step.closed, self.rank_rows) for step in (first, second))
        self._weights = {tensor: row for tensor, row in self.step.weights.items() if tensor in self._next.rows}
        self._reads = cache(self._first_reads)
        self._synchronisation = cache(lambda rank: synchronisation(self.rank_rows.view(rank)))

    def candidates(self) -> Iterator[list[_Unequal]]:
        """From the surest evidence to the weakest."""
        yield self._lasting(self._declared())
        together = self._peers()
        for peers in together + [ranks for ranks in self._meant_as_peers() if ranks not in together]:
            unequal = [tensor for tensor, row in self._weights.items() if len(self.step.pieces(row, peers)) > 1]
            unequal = [tensor for tensor in unequal if not self._may_differ(tensor)]
            trained = [tensor for tensor in unequal if self._is_trained(tensor, peers[0])]
            if trained:
                yield self._lasting(self._parted(trained, peers) or self._drifted(trained, peers))
            else:
                yield self._frozen_apart(unequal, peers)

    def _may_differ(self, tensor: str) -> bool:
        facts = self.step.facts(self._weights[tensor])
        return facts.running_statistic or self.step.may_differ(facts)

    def _declared(self) -> list[_Unequal]:
        found = []
        for tensor, row in self._weights.items():
            for ranks in self.rank_rows.declared_replicas(tensor, self.step.ranks) if row["groups"] else ():
                if len(pieces := self.step.pieces(row, ranks)) > 1:
                    read = self._reads(ranks[0]).get(tensor)
                    began_equal = read and not row["sharded"] and self.step.is_equal(read, tuple(ranks))
                    found.append(
                        _Unequal(tensor, pieces, _BEGAN_EQUAL if began_equal else "the job declares it a replica")
                    )
        return found

    def _lasting(self, found: list[_Unequal]) -> list[_Unequal]:
        """Without the weights that the job makes equal again before it next reads them, as a sharded optimizer does."""

        def lasts(unequal: _Unequal) -> bool:
            read = self._reads(unequal.pieces[0][0]).get(unequal.tensor)
            is_shown = read and read["tensor"] in self._next.rows and not self._weights[unequal.tensor]["sharded"]
            row = self._next.rows[read["tensor"] if read and is_shown else unequal.tensor]
            return not self._next.is_equal(row, tuple(rank for piece in unequal.pieces for rank in piece))

        return list(filter(lasts, found))

    def _peers(self) -> list[list[int]]:
        """Sets of ranks that train together: some weight is equal on them, and changes in the same way."""
        later = ((row, self._next.rows[tensor]) for tensor, row in self._weights.items())
        courses = {
            (row["groups"], then["groups"])
            for row, then in later
            if not then["flat"] and then["signature"] != row["signature"]
        }
        sets = {rank: frozenset([rank]) for rank in self.rank_rows.entries}
        for before, after in courses:
            for ranks in meet(self.rank_rows.entries, [self.step.parse(before), self._next.parse(after)]):
                joined = frozenset().union(*{sets[rank] for rank in ranks})
                sets.update(dict.fromkeys(joined, joined))
        return sorted(sorted(ranks) for ranks in set(sets.values()) if len(ranks) > 1)

    def _meant_as_peers(self) -> list[list[int]]:
        """The ranks that averaged their gradients, or were set up to and did not. No weight need have stayed equal."""
        ranks = sorted(self.rank_rows.entries)
        if ranks and set(self._synchronisation(ranks[0]).values()) == {False}:
            return [ranks]
        reduced = (
            row for row, _ in self.step.collectives if row["side"] == "output" and row["count"] > 1 and not row["flat"]
        )
        sample = next(reduced, None) if self.step.reduces_only_gradients else None
        return [piece for piece in self.step.pieces(sample, ranks) if len(piece) > 1] if sample else []

    def _parted(self, unequal: list[str], peers: list[int]) -> list[_Unequal]:
        """Those whose readers show that they, and the rest of their layer, began the step equal."""
        reads, found = self._reads(peers[0]), []
        # The readers of a sharded weight may have been given all shards together.
        for row in (
            self._weights[tensor] for tensor in unequal if tensor in reads and not self._weights[tensor]["sharded"]
        ):
            tensor = row["tensor"]
            layer = [reads[other["tensor"]] for other in self.step.layer(row) if other["tensor"] in reads]
            for ranks in meet(peers, list(map(self.step.partition, layer))):
                if len(pieces := self.step.pieces(row, ranks)) < 2:
                    continue
                may_be_shard = self.step.trained_apart(tuple(ranks)) or self.step.hold_shards(tuple(ranks))
                if not may_be_shard or self._is_data_parallel(tensor, ranks):
                    found.append(_Unequal(tensor, pieces, _BEGAN_EQUAL))
                elif self._computes_alike(tensor, peers[0], ranks):
                    past = f"{_BEGAN_EQUAL}, and its layer gave the same output on these ranks"
                    found.append(_Unequal(tensor, pieces, past, certain=False))
        return found

    def _drifted(self, unequal: list[str], peers: list[int]) -> list[_Unequal]:
        """All of them, if none can be a shard: each differs on one rank alone, or by what a few updates explain."""
        found = [_Unequal(tensor, self.step.pieces(self._weights[tensor], peers), _OTHERS_EQUAL) for tensor in unequal]
        if any(self._weights[tensor]["sharded"] for tensor in unequal) or self.step.trained_apart(tuple(peers)):
            return []
        if len({tuple(one.pieces[-1]) for one in found}) == 1 and all(_has_one_odd(one.pieces) for one in found):
            return found
        for one in found:
            is_unread = one.tensor not in self._reads(peers[0]) and self._weights[one.tensor]["side"] == "output"
            is_likely = (is_unread and self._number <= 1) or self._is_left_out(one.tensor, peers)
            if not is_likely or not self._is_close(one):
                return []
        return found

    def _frozen_apart(self, unequal: list[str], peers: list[int]) -> list[_Unequal]:
        """Frozen weights that the model reads. Ranks that exchange only gradients hold no shards of them."""
        rows = [self._weights[tensor] for tensor in unequal if self._is_read_by_all(tensor, peers)]
        frozen = [row for row in rows if self.step.facts(row).frozen and not row["sharded"]]
        past = "it is frozen, and all trainable weights are equal, so each rank may have made it from its own seed"
        found = [_Unequal(row["tensor"], self.step.pieces(row, peers), past) for row in frozen]
        return found if self.step.reduces_only_gradients else []

    def _is_data_parallel(self, tensor: str, ranks: list[int]) -> bool:
        """True if its gradient is averaged over the ranks, or should have been."""
        return self._is_left_out(tensor, ranks) or self.step.reduces_only_gradients

    def _is_left_out(self, tensor: str, ranks: list[int]) -> bool:
        """True if the dump says so or, where it cannot, if the job exchanges nothing but gradients."""
        if said := self._synchronisation(ranks[0]):
            return said.get(self._call(tensor, ranks[0]).node) is False
        return self.step.reduces_only_gradients

    def _computes_alike(self, tensor: str, rank: int, ranks: list[int]) -> bool:
        """True if a weight's users took and gave equal values, which a shard's would not unless they gave zeros."""
        users = [call for call in _users(self._graph(rank), self._call(tensor, rank)) if call.rows]
        for user in users:
            rows = [self.step.rows[self.rank_rows.id_of(rank, row)] for row in user.rows]
            output = next((row for row in rows if row["side"] == "output"), None)
            inputs = (row for row in rows if row["side"] == "input")
            if (
                not output
                or output["flat"]
                or not all(self.step.is_equal(row, tuple(ranks)) for row in (output, *inputs))
            ):
                return False
        return bool(users)

    def _is_close(self, unequal: _Unequal) -> bool:
        ranks = [piece[0] for piece in unequal.pieces[:SAMPLED_RANKS] if piece[0] in self._next_rows.entries]
        now, then = ([rows.row(rank, unequal.tensor) for rank in ranks] for rows in (self.rank_rows, self._next_rows))
        if len(ranks) < 2 or not all(now + then):
            return False
        here, there = ([_sketch(row) for row in rows if row] for rows in (now, then))
        apart, moved = max(math.dist(here[0], sketch) for sketch in here), max(map(math.dist, here, there))
        spread = here[0][1] - here[0][0]
        return apart <= DRIFT_STEPS * moved * math.sqrt(self._number + 1) and (self._number <= 1 or apart <= spread / 8)

    def _is_trained(self, tensor: str, rank: int) -> bool:
        """A graph tells weights from the state that a forward pass keeps."""
        graph, row = self._graph(rank), self.rank_rows.row(rank, tensor)
        return not row or row["node"] in graph.updates or not any(update.wired for update in graph.updates.values())

    def _is_read_by_all(self, tensor: str, ranks: list[int]) -> bool:
        pieces = self.step.pieces(self._weights[tensor], ranks)
        return all(self._is_read(tensor, piece[0]) for piece in pieces[:SAMPLED_RANKS])

    def _is_read(self, tensor: str, rank: int) -> bool:
        row = self.rank_rows.row(rank, tensor)
        return bool(row and self._graph(rank).call_of(row) in self._graph(rank).readers)

    def _graph(self, rank: int) -> StepGraph:
        return self.rank_rows.view(rank).graph

    def _call(self, tensor: str, rank: int) -> Call:
        row = self.rank_rows.row(rank, tensor)
        assert row
        return self._graph(rank).call_of(row)

    def _first_reads(self, rank: int) -> dict[str, Row]:
        """For each weight, the agreement of what the forward pass first read of it."""
        reads: dict[str, Row] = {}
        for call in (call for call in self._graph(rank).dumped if call.role == "activation" and call.wired):
            for given in call.arguments.values():
                if given.record and given.record["role"] == "weight" and given.origin and given.origin.facts.is_tensor:
                    weight, read = (self.rank_rows.id_of(rank, row) for row in (given.origin.rows[0], given.record))
                    reads.setdefault(weight, self.step.rows[read])
        return reads


def _users(graph: StepGraph, source: Call) -> Iterator[Call]:
    """The forward calls that combine a weight with something else, perhaps once it has been cast or transposed."""
    for call in dict.fromkeys(graph.readers.get(source, ())):
        if call.role == "activation" and all(given.value.call is source for given in call.arguments.values()):
            yield from _users(graph, call)
        elif call.role == "activation":
            yield call


def _has_one_odd(pieces: list[list[int]]) -> bool:
    return len(pieces) == 2 and len(pieces[0]) > len(pieces[1]) == 1


def _sketch(row: Row) -> list[float]:
    """Independent draws differ in each of these by about the size of one value."""
    return [row["min"] or 0.0, row["max"] or 0.0, (row["mean"] or 0.0) * math.sqrt(row["count"]), row["l2"] or 0.0]
