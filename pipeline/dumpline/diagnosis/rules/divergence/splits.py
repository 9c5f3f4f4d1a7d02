"""Which tensors have ceased to be equal across ranks, having been so by design."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from dumpline.diagnosis.rules.divergence.agreement import Agreement, RankRows, Ranks, meet
from dumpline.model.rows import Row
from dumpline.model.tensors import STATE_ROLES, is_float

FEW_ELEMENTS = 16
"""The gradients of shards this small may have the same signs by chance."""


@dataclass(frozen=True, slots=True)
class Split:
    tensor: str
    odd: list[int]
    rest: list[int]
    lockstep: bool
    """True if these ranks had agreed on everything."""
    declared: bool = False
    """True if the job declares that they hold copies of it."""


def splits(earlier: list[Agreement], now: Agreement, rank_rows: RankRows) -> Iterator[Split]:
    """In execution order."""
    search = _Search(earlier, now, rank_rows)
    for tensor, row in now.rows.items():
        if row["groups"] and tensor in earlier[-1].rows:
            yield from search.splits_of(row)


class _Search:
    def __init__(self, earlier: list[Agreement], now: Agreement, rank_rows: RankRows) -> None:
        self._earlier, self._last, self._now, self._rank_rows = earlier, earlier[-1], now, rank_rows
        self._broken: dict[object, list[list[list[int]]]] = {}
        self._had_agreed = cache(lambda ranks: all(step.in_lockstep(ranks) for step in earlier))
        self._agree = cache(now.agree)
        self._train_together = cache(self._are_synchronised)

    def splits_of(self, row: Row) -> Iterator[Split]:
        tensor = row["tensor"]
        history = [step.rows[tensor] for step in self._earlier if tensor in step.rows]
        declared = self._rank_rows.declared_replicas(tensor, self._now.ranks) if tensor in self._now.weights else []
        for ranks in (ranks for replicas in declared for ranks in meet(replicas, [self._last.partition(history[-1])])):
            if len(pieces := self._now.pieces(row, ranks)) > 1:
                yield replace(self._split(tensor, pieces), declared=True)
        # Shards that begin as all ones, or all zeros, are equal by chance.
        if row["sharded"] and len({past["signature"] for past in history if not past["flat"]}) < 2:
            return
        for pieces in self._broken_sets(row, history):
            split = self._split(tensor, pieces)
            if not self._agree((*split.rest, *split.odd)) and (split.lockstep or self._was_meant(row, history, split)):
                yield split

    def _split(self, tensor: str, pieces: list[list[int]]) -> Split:
        odd = sorted(rank for piece in pieces[1:] for rank in piece)
        return Split(tensor, odd, pieces[0], self._had_agreed((*pieces[0], *odd)))

    def _broken_sets(self, row: Row, history: list[Row]) -> list[list[list[int]]]:
        """For each set of ranks that had always agreed and no longer does, its pieces, largest first."""
        now, tensor = self._now, row["tensor"]
        peers = now.layer_groups(row) if all(past["flat"] for past in history) else ""
        course = (row["groups"], peers, *(step.rows.get(tensor, {}).get("groups") for step in self._earlier))
        if course not in self._broken:
            partitions = [
                now.parse(peers),
                *(step.partition(step.rows[tensor]) for step in self._earlier if tensor in step.rows),
            ]
            pieces = (now.pieces(row, ranks) for ranks in meet(now.ranks, partitions))
            self._broken[course] = [piece for piece in pieces if len(piece) > 1]
        return self._broken[course]

    def _was_meant(self, row: Row, history: list[Row], split: Split) -> bool:
        """Among ranks that differ by design, True if a tensor was equal by design too, and not by chance."""
        ranks = (*split.rest, *split.odd)
        if _is_frozen(row, history, has_majority=len(split.rest) > len(split.odd)):
            return True
        hold_shards = self._last.hold_shards(ranks)
        is_small_shard = hold_shards and row["count"] <= FEW_ELEMENTS and len(split.rest) <= len(split.odd)
        if self._is_barely_trained(row, history) and (is_small_shard or self._last.trained_apart(ranks)):
            return False
        if self._is_replicated(row, history, ranks):
            return True
        return not hold_shards and self._leaves_its_first_value(row, history, ranks) and self._train_together(ranks)

    def _are_synchronised(self, ranks: Ranks) -> bool:
        """True if they average their gradients, or if most weights are equal and some has changed alike on all."""
        last, now = self._last, self._now
        if last.reduces_only_gradients and any(
            row["side"] == "output" and row["count"] > 1 and not row["flat"] and last.is_equal(row, ranks)
            for row, _ in last.collectives
        ):
            return True
        changed = (
            row for tensor, row in now.rows.items() if last.rows.get(tensor, row)["signature"] != row["signature"]
        )
        return any(now.is_varied_weight(row) and now.is_equal(row, ranks) for row in changed) and not now.trained_apart(
            ranks
        )

    def _is_barely_trained(self, row: Row, history: list[Row]) -> bool:
        """Adam's first step depends only on the gradient's signs, so ranks with different data may take it alike."""
        if row["side"] == "input" and len(history) == 2:
            return bool(history[0]["signature"] != history[1]["signature"])
        return len(history) == 1 and self._now.facts(row).kind != "collective"

    def _leaves_its_first_value(self, row: Row, history: list[Row], ranks: Ranks) -> bool:
        """True for a weight that had held one value, as a new bias does, in a layer that is not sharded."""
        last = self._last
        if row["tensor"] not in last.weights or last.facts(row).running_statistic:
            return False
        return all(past["flat"] for past in history) and all(last.is_equal(other, ranks) for other in last.layer(row))

    def _is_replicated(self, row: Row, history: list[Row], ranks: Ranks) -> bool:
        if not is_float(row["dtype"]) or row["role"] in ("input", "constant"):
            return False
        values = len({past["signature"] for past in history if not past["zero"]})
        if row["side"] == "output" and self._now.facts(row).operator.name in ("allreduce", "allgather", "broadcast"):
            return values > 0
        if row["role"] not in STATE_ROLES:
            return bool(row["count"] > 1 and values >= (2 if row["role"] == "gradient" else 3))
        is_varied = not all(past["flat"] for past in history)
        if values > 1 and (is_varied or row["count"] == 1):  # weight decay alone keeps all ones equal
            return True
        # An operator's input shows a weight before its first update, when ranks that never synchronise agree too.
        return is_varied and (row["side"] == "output" or len(history) > 1 or self._train_together(ranks))


def _is_frozen(row: Row, history: list[Row], *, has_majority: bool) -> bool:
    """True if a weight kept one value on all ranks, as it still does on the lowest or on most."""
    if row["side"] != "input" or row["role"] != "weight" or len(history) < 2 or history[0]["zero"]:
        return False
    values = {past["signature"] for past in history}
    return is_float(row["dtype"]) and len(values) == 1 and (has_majority or row["signature"] in values)
