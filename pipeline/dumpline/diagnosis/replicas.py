"""Weights that should be equal across ranks, and already differ at the first dumped step.

No earlier step shows that they were replicated, so the weights around them, and how they began, must.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from dumpline.diagnosis.agreement import tensor_ids
from dumpline.diagnosis.divergence import differs, sides_of, synchronisation
from dumpline.diagnosis.evidence import MAX_NAMES
from dumpline.diagnosis.flow import Row
from dumpline.diagnosis.operators import COLLECTIVE, plain_name
from dumpline.diagnosis.reading import Reading
from dumpline.diagnosis.splits import Step, name_of
from dumpline.diagnosis.trends.view import View, slim
from dumpline.diagnosis.weight_names import is_running_statistic, layer_of
from dumpline.model.codec import digest
from dumpline.model.verdict import Finding
from dumpline.results.records import Closed, Page, RankStep
from dumpline.results.revision import closing_digest

DRIFT = 5
"""Copies that began equal are no further apart than this many steps' movement. Shards are far further."""
SAMPLED_RANKS = 4


@dataclass(slots=True)
class Replicas:
    """The state of a fold over steps in order, which looks at the first two that were compared."""

    first: Closed | None = None
    entries: list[RankStep] = field(default_factory=list)
    judged: str = ""
    """A digest of the two steps."""
    finding: Finding | None = None

    def fold(self, page: Page, reading: Reading, known: "Replicas") -> None:
        for step, closed in sorted(page.closed.items()):
            if self.judged:
                return
            if closed.failure or closed.digest != closing_digest(page.steps.get(step, {})):
                continue
            if any(entry.is_cut_short for entry in page.steps[step].values()):
                continue
            entries = [slim(each, each.parts) for _, each in sorted(page.steps[step].items()) if each.measured]
            if not self.first:
                self.first, self.entries = closed, entries
                continue
            self.judged = digest(self.first.digest, closed.digest)
            if self.judged == known.judged:
                self.finding = known.finding
            elif self.first.pattern:
                self.finding = _Start(reading, self.first, self.entries, closed, entries).finding()
            self.entries = []


@dataclass(frozen=True, slots=True)
class _Suspect:
    tensor: str
    pieces: list[list[int]]
    """The ranks that hold each value, most first."""
    began_equal: bool = False


class _Start:
    def __init__(
        self, reading: Reading, first: Closed, entries: list[RankStep], second: Closed, following: list[RankStep]
    ) -> None:
        self._reading, self._number = reading, first.step
        self._step, self._next = (Step(reading.agreement(each.step, each.digest)) for each in (first, second))
        self._entries, self._following = ({each.rank: each for each in these} for these in (entries, following))
        self._weights = {name: row for name, row in self._step.weights.items() if name in self._next.rows}
        self._views: dict[tuple[int, int], tuple[View, dict[str, Row]]] = {}
        self._beginnings: dict[tuple[str, ...], tuple[dict[str, Row], set[str]]] = {}

    def finding(self) -> Finding | None:
        for peers in self._peers() or self._unsynchronised():
            unequal = [name for name, row in self._weights.items() if len(self._pieces(row, peers)) > 1]
            unequal = [name for name in unequal if not is_running_statistic(name) and self._is_trained(name, peers[0])]
            if found := unequal and (self._parted(unequal, peers) or self._drifted(unequal, peers)):
                return self._finding(found)
        return None

    def _peers(self) -> list[list[int]]:
        """Sets of ranks that train together: some weight is equal on them, and changes in the same way."""
        courses = {
            (row["groups"], later["groups"])
            for name, row in self._weights.items()
            if not (later := self._next.rows[name])["flat"] and later["signature"] != row["signature"]
        }
        sets = {rank: frozenset([rank]) for rank in self._entries}
        for before, after in courses:
            for ranks in _meet(self._entries, [self._step.groups(before), self._next.groups(after)]):
                joined = frozenset().union(*{sets[rank] for rank in ranks})
                sets.update(dict.fromkeys(joined, joined))
        return sorted(sorted(each) for each in set(sets.values()) if len(each) > 1)

    def _unsynchronised(self) -> list[list[int]]:
        """All ranks, if they were meant to train together and the recorder saw no gradient reduced."""
        said = synchronisation(self._view(self._entries[min(self._entries)])[0].rows)
        return [sorted(self._entries)] if set(said.values()) == {False} else []

    def _pieces(self, row: Row, ranks: list[int]) -> list[list[int]]:
        return sorted(_meet(ranks, [self._step.groups(row["groups"])]), key=len, reverse=True)

    def _parted(self, unequal: list[str], peers: list[int]) -> list[_Suspect]:
        """Those whose readers show that they, and the rest of their layer, began the step equal."""
        began, found = self._beginning(peers[0])[0], []
        layers: dict[str, list[Row]] = {}
        for name, row in began.items():
            layers.setdefault(layer_of(name_of(name)), []).append(row)
        for name in (each for each in unequal if each in began):
            if self._weights[name]["sharded"]:  # its readers may have been given all shards together
                continue
            for ranks in _meet(peers, [self._step.groups(row["groups"]) for row in layers[layer_of(name_of(name))]]):
                pieces = self._pieces(self._weights[name], ranks)
                if len(pieces) > 1 and (not self._step.trained_apart(tuple(ranks)) or self._is_left_out(name, ranks)):
                    found.append(_Suspect(name, pieces, began_equal=True))
        return found

    def _drifted(self, unequal: list[str], peers: list[int]) -> list[_Suspect]:
        """All of them, if none can be a shard: each differs on one rank alone, or by what a few updates explain."""
        found = [_Suspect(name, self._pieces(self._weights[name], peers)) for name in unequal]
        if any(self._weights[name]["sharded"] for name in unequal) or self._step.trained_apart(tuple(peers)):
            return []
        if len({tuple(each.pieces[-1]) for each in found}) == 1 and all(_has_one_odd(each.pieces) for each in found):
            return found
        for each in found:
            unseen = each.tensor not in self._beginning(peers[0])[0] and self._weights[each.tensor]["side"] == "output"
            likely = (unseen and self._number <= 1) or self._is_left_out(each.tensor, peers)
            if not likely or not self._is_close(each):
                return []
        return found

    def _is_left_out(self, tensor: str, ranks: list[int]) -> bool:
        """Whether the recorder says so, or else whether the job exchanges nothing but gradients."""
        view, rows = self._view(self._entries[ranks[0]])
        if said := synchronisation(view.rows):
            return said.get(rows[tensor]["node"]) is False
        return self._reduces_only_gradients

    @cached_property
    def _reduces_only_gradients(self) -> bool:
        rows = list(self._step.rows.values())
        backward = next((at for at, row in enumerate(rows) if row["role"] == "gradient"), len(rows))
        found = [(at, plain_name(row["op_type"])) for at, row in enumerate(rows) if COLLECTIVE.match(row["op_type"])]
        return bool(found) and all(at >= backward and name.startswith("allreduce") for at, name in found)

    def _is_close(self, suspect: _Suspect) -> bool:
        ranks = [each[0] for each in suspect.pieces[:SAMPLED_RANKS] if each[0] in self._following]
        now, then = (
            [self._view(entries[rank])[1].get(suspect.tensor) for rank in ranks]
            for entries in (self._entries, self._following)
        )
        if len(ranks) < 2 or not all(now + then):
            return False
        here, there = ([_sketch(row) for row in rows if row] for rows in (now, then))
        apart, moved = max(math.dist(here[0], each) for each in here), max(map(math.dist, here, there))
        spread = here[0][1] - here[0][0]
        return apart <= DRIFT * moved * math.sqrt(self._number + 1) and (self._number <= 1 or apart <= spread / 8)

    def _is_trained(self, tensor: str, rank: int) -> bool:
        """A graph tells weights from the state that a forward pass keeps."""
        return tensor not in self._beginning(rank)[1]

    def _beginning(self, rank: int) -> tuple[dict[str, Row], set[str]]:
        """Each weight's agreement as it was first read, and the weights that no optimizer writes."""
        entry = self._entries[rank]
        layout = tuple(each.layout for each in entry.summaries)
        if layout not in self._beginnings:
            rows, flows = self._view(entry)[1], self._reading.graphs(entry)
            names = {rows[tensor]["node"]: tensor for tensor in self._weights if tensor in rows}
            began: dict[str, Row] = {}
            for tensor, row in rows.items():
                flow = flows.get(row["graph"]) if (row["side"], row["role"]) == ("input", "weight") else None
                node = flow.graph.locate(row["node"], row["occurrence"])[0] if flow else None
                if flow and node is not None and flow.roles[node] == "activation":
                    read = (flow.graph.names[each] for slot, (each, _) in flow.feeds(node) if slot == row["slot"])
                    if (name := next(read, "")) in names:
                        began.setdefault(names[name], self._step.rows[tensor])
            written = {
                flow.graph.names[each]
                for flow in flows.values()
                for node, slots in flow.updates.items()
                for each in slots.values()
                if flow.roles[node] == "optimizer"
            }
            self._beginnings[layout] = began, {names[each] for each in names if written and each not in written}
        return self._beginnings[layout]

    def _view(self, entry: RankStep) -> tuple[View, dict[str, Row]]:
        if (entry.rank, entry.step) not in self._views:
            view = View(self._reading, entry)
            self._views[entry.rank, entry.step] = view, dict(zip(tensor_ids(view.table), view.rows, strict=True))
        return self._views[entry.rank, entry.step]

    def _finding(self, suspects: list[_Suspect]) -> Finding:
        first = suspects[0]
        rest, odd = first.pieces[0], sorted(rank for each in first.pieces[1:] for rank in each)
        view, rows = self._view(self._entries[odd[0]])
        row, other = rows[first.tensor], self._view(self._entries[rest[0]])[1][first.tensor]
        names = list(dict.fromkeys(rows[each.tensor]["node"] for each in suspects if each.tensor in rows))
        past = "it was equal as this step began"
        if not first.began_equal:
            past = "no earlier step was dumped, but the other weights are equal"
        remark, evidence = sides_of(odd, rest, row, other, synchronisation(view.rows))
        evidence |= {"producer": None, "last_equal_step": None, "also": names[1:MAX_NAMES]}
        evidence["spread"] = {"tensors": self._step.differing}
        summary = f"{differs(row['node'], odd, rest)}; {past}{remark}"
        return Finding("divergence", "fault", odd[0], self._number, row["node"], view.source(row), summary, evidence)


def _meet(ranks: Iterable[int], partitions: list[dict[int, int]]) -> Iterator[list[int]]:
    """The sets of ranks that are together in every partition."""
    sets: dict[tuple[int, ...], list[int]] = {}
    for rank in ranks:
        if all(rank in each for each in partitions):
            sets.setdefault(tuple(each[rank] for each in partitions), []).append(rank)
    return iter(sets.values())


def _has_one_odd(pieces: list[list[int]]) -> bool:
    return len(pieces) == 2 and len(pieces[0]) > len(pieces[1]) == 1


def _sketch(row: Row) -> list[float]:
    """Independent draws differ in each of these by about the size of one value."""
    return [row["min"] or 0.0, row["max"] or 0.0, (row["mean"] or 0.0) * math.sqrt(row["count"]), row["l2"] or 0.0]
