"""Comparing two runs step by step, until they part."""

from collections.abc import Hashable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import groupby

import pyarrow as pa

from dumpline.comparison.alignment import Partners, align, both_ways
from dumpline.comparison.answer import PAIRS, Comparison, Departure, Status, Unmatched
from dumpline.comparison.coverage import Coverage
from dumpline.comparison.judging import Drift, Judge, Options
from dumpline.comparison.ports.name_map import NameMap
from dumpline.comparison.ports.network import Network, dialect_of
from dumpline.comparison.ports.walk import PortWalk
from dumpline.comparison.ports.weights import pair_weights
from dumpline.comparison.sides import Side
from dumpline.comparison.walk import Walk, When
from dumpline.errors import BadArgument
from dumpline.graph.step import CallId
from dumpline.model.verdict import Problem
from dumpline.results.records import RankStep
from dumpline.results.snapshot import Snapshot

LATER_STEPS = 4
"""How far the error is followed once the runs have parted."""
MAX_PROBLEMS = 20
_MAX_ALIGNMENTS = 16
_TELLING = ["node", "side", "slot", "occurrence", "dtype", "shape", "fingerprint"]
_STATISTICS = ["min", "max", "mean", "l2", "has_nan", "has_pos_inf", "has_neg_inf"]


def compare_runs(ours: Snapshot, theirs: Snapshot, coverage: Coverage, options: Options) -> Comparison:
    comparing = _Comparing(ours, theirs, options)
    first, shared = None, coverage.shared
    for _, entries in groupby(shared, key=lambda each: each[0].step):
        if found := [each for pair in entries if (each := comparing.search(*pair))]:
            # The other ranks show a difference later, when it reaches them through a collective.
            first = min(found, key=lambda each: (each[0], each[1].rank))[1]
            break
    if first:
        reached = max(comparing.steps)
        later = [pair for pair in shared if pair[0].rank == first.rank and pair[0].step > reached]
        tables = [comparing.parted[first.rank], *(comparing.follow(*pair) for pair in later[:LATER_STEPS])]
        if first.step < reached:
            tables.insert(0, comparing.onsets[first.rank])
    else:
        tables = [comparing.nearest or comparing.follow(*shared[-1], counted=False)]

    problems = coverage.problems + comparing.problems[:MAX_PROBLEMS]
    status: Status = "different" if first else "incomplete" if problems else "same"
    unmatched = [replace(each, count=count) for each, count in comparing.unmatched.values()]
    reach = (sorted(comparing.ranks), sorted(comparing.steps), comparing.pairs, comparing.identical)
    growth, caveats = pa.concat_tables(tables), [*coverage.caveats, *comparing.caveats()]
    return Comparison(
        ours.manifest.name, theirs.manifest.name, status, *reach, first, growth, unmatched, problems, caveats
    )


class _Comparing:
    def __init__(self, ours: Snapshot, theirs: Snapshot, options: Options) -> None:
        self._snapshots, self._options = (ours, theirs), options
        self._drifts: dict[int, Drift] = {}
        self._alignments: dict[Hashable, list[tuple[CallId, CallId]]] = {}
        self._weights: dict[Hashable, dict[str, str]] = {}
        self._largest = -1.0
        self._by_statistics = self._noise = self._without_mean = 0
        self.ranks: set[int] = set()
        self.steps: set[int] = set()
        self.pairs = self.identical = 0
        self.problems: list[Problem] = []
        self.unmatched: dict[Hashable, tuple[Unmatched, int]] = {}
        self.nearest: pa.Table | None = None
        """The rank's step with the largest error."""
        self.parted: dict[int, pa.Table] = {}
        self.onsets: dict[int, pa.Table] = {}
        """For each rank, the step at which its error last jumped."""

    def search(self, ours: RankStep, theirs: RankStep) -> tuple[When, Departure] | None:
        a, b = Side(self._snapshots[0], ours), Side(self._snapshots[1], theirs)
        self.ranks.add(ours.rank)
        self.steps.add(ours.step)
        if _are_identical(a.table, b.table):
            self.pairs += a.table.num_rows
            self.identical += a.table.num_rows
            self._by_statistics += a.table["fingerprint"].null_count
            self._without_mean += _count_without_mean(a.table)
            self._drifts.setdefault(ours.rank, Drift()).steps += 1
            return None
        walk = self._walk(a, b, searching=True)
        self._count(walk, a, b)
        onset = self._drifts[ours.rank].onset
        self._drifts[ours.rank].steps += 1
        largest = max((pair.error for pair in walk.pairs if pair.agreement == "close"), default=0.0)
        if walk.first:
            self.parted[ours.rank] = _table(walk, ours)
        elif (jumped := onset and onset[0][0] == ours.step) or largest > self._largest:
            table = _table(walk, ours)
            self.onsets |= {ours.rank: table} if jumped else {}
            if largest > self._largest:
                self._largest, self.nearest = largest, table
        return walk.first

    def follow(self, ours: RankStep, theirs: RankStep, counted: bool = True) -> pa.Table:
        a, b = Side(self._snapshots[0], ours), Side(self._snapshots[1], theirs)
        walk = self._walk(a, b, searching=False)
        if counted:
            self.steps.add(ours.step)
            self._count(walk, a, b)
        return _table(walk, ours)

    def caveats(self) -> Iterator[str]:
        if self._by_statistics:
            yield (
                f"{self._by_statistics:,} pairs were compared by their statistics alone, "
                "which can miss a change in a few elements or in their order"
            )
        if self._without_mean:
            yield (
                f"{self._without_mean:,} of those are unchecked in their mean and spread, which a run did not record"
            )
        if self._weights:
            yield "The runs were compared layer by layer: weights, settings, outputs, gradients and updates"
        if self._noise:
            yield f"{self._noise:,} pairs differ only by rounding noise, or by what an optimizer made of it"

    def _walk(self, a: Side, b: Side, searching: bool) -> Walk | PortWalk:
        judge = Judge(a, b, self._drifts.setdefault(a.entry.rank, Drift()), self._options)
        with closing(a), closing(b):
            walk = self._by_layer(judge, searching) or Walk(judge, self._align(a, b), searching)
        self.problems += judge.problems[: MAX_PROBLEMS - len(self.problems)]
        return walk

    def _by_layer(self, judge: Judge, searching: bool) -> PortWalk | None:
        """None if the runs' operators can be expected to line up, or if a dump doesn't show its layers."""
        sides, names = (judge.ours, judge.theirs), self._options.names
        dialects = [dialect_of(side) for side in sides]
        if names is not None and not self._weights and not all(dialects):
            run = sides[dialects.index("")].run
            raise BadArgument(f"A map needs a recording, or a MindSpore dump with its graphs, and {run} is neither.")
        if not all(dialects) or (names is None and dialects[0] == dialects[1]):
            return None
        networks = Network(judge.ours), Network(judge.theirs)
        which = tuple(frozenset(weight.name for weight in network.weights.values()) for network in networks)
        if which not in self._weights:
            self._weights[which] = pair_weights(*networks, names or NameMap(), checks=not self._weights)
        return PortWalk(judge, networks, self._weights[which], searching)

    def _align(self, a: Side, b: Side) -> Partners:
        """Steps with the same calls line up as the first did, when their values could still tell them apart."""
        ours, theirs = ({call.id: call for call in side.calls} for side in (a, b))
        which = (frozenset(ours), frozenset(theirs), *a.entry.graphs.values(), None, *b.entry.graphs.values())
        if which not in self._alignments:
            if len(self._alignments) == _MAX_ALIGNMENTS:
                del self._alignments[next(iter(self._alignments))]
            partners = align(a.calls, b.calls)
            self._alignments[which] = [(call.id, partners[call].id) for call in a.calls if call in partners]
        return both_ways((ours[name], theirs[other]) for name, other in self._alignments[which])

    def _count(self, walk: Walk | PortWalk, a: Side, b: Side) -> None:
        entry = a.entry
        self.pairs += len(walk.pairs)
        self.identical += sum(pair.agreement == "identical" for pair in walk.pairs)
        self._noise += sum(pair.agreement == "noise" for pair in walk.pairs)
        by_statistics = [
            pair for pair in walk.pairs if pair.distance.basis == "statistics" and not pair.distance.mismatch
        ]
        self._by_statistics += len(by_statistics)
        self._without_mean += sum(
            any(row["mean"] is None and row["max"] is not None for row in (pair.a, pair.b)) for pair in by_statistics
        )
        shares = []
        for number, side in enumerate((a, b)):
            lone = list(walk.unmatched(number))
            for row, recomputed in lone:
                tensor = (row["node"], row["side"], row["slot"], row["occurrence"])
                fresh = Unmatched(side.run, entry.rank, entry.step, *tensor, recomputed, 0), 0
                each, count = self.unmatched.get((number, tensor), fresh)
                self.unmatched[number, tensor] = each, count + 1
            shares.append(sum(not recomputed for _, recomputed in lone) / len(side.rows))
        place = f"rank {entry.rank}, step {entry.step}"
        if min(shares) > 0.5:
            reason = f"has too few tensors at {place} that line up with {b.run}'s. Are they dumps of one network?"
            self.problems.append(Problem(entry.location, reason))
        if blank := [pair.a for pair in walk.pairs if pair.distance.basis is None]:
            reason = f"shares no statistic with {b.run} for {len(blank):,} tensors at {place}, as of {blank[0]['node']}"
            self.problems.append(Problem(entry.location, reason))


def _are_identical(ours: pa.Table, theirs: pa.Table) -> bool:
    """Most steps before two runs part are settled here, without a Python object for each tensor."""
    if not ours.select(_TELLING).equals(theirs.select(_TELLING)):
        return False
    if not ours["fingerprint"].null_count:
        return True
    return not ours["max"].null_count and bool(ours.select(_STATISTICS).equals(theirs.select(_STATISTICS)))


def _count_without_mean(table: pa.Table) -> int:
    """Count the rows that have a finite value, but neither a fingerprint nor a mean."""
    hashed, has_mean, has_max = (table[name].is_valid().to_numpy() for name in ("fingerprint", "mean", "max"))
    return int((has_max & ~hashed & ~has_mean).sum())


def _table(walk: Walk | PortWalk, entry: RankStep) -> pa.Table:
    place = {"rank": entry.rank, "step": entry.step}
    return pa.Table.from_pylist([place | pair.to_row() for pair in walk.pairs], PAIRS)
