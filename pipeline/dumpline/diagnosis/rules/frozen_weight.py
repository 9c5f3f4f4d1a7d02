"""Weights that stand still while others change."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dumpline.diagnosis.evidence import MAX_NAMES, Statistics, finding_of, statistics_of, with_spread
from dumpline.diagnosis.reader import Reader, reference_to
from dumpline.diagnosis.rows import Positions, Rows
from dumpline.diagnosis.rule import Candidate, RankSummary, Rule, Step
from dumpline.model.codec import digest
from dumpline.model.phrases import counted
from dumpline.model.rows import Row, is_zero, non_finite_in
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep
from dumpline.results.segments import signatures_of

FROZEN_STEPS = 3
ROUNDED_STEPS = 10
"""For updates that are lost to rounding, as the first of a warm-up may well be."""
ABRUPT_CHANGE = 1e-6
"""A last change that was relatively smaller had dwindled away, as at the end of a schedule."""
NEGLIGIBLE_GRADIENT = 1e-3
"""Of the median gradient. A bias before a normalisation gets only rounding errors."""
TOGETHER = 1
"""Weights that stop within this many steps of each other have one cause."""
MAX_RANKS = 8
HASH_BITS = 768
"""Of all the weights of one part together."""
SURE_BITS = 24
"""A weight is looked at once this many bits of its hashes have stayed the same."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, slots=True)
class Hashes:
    weights: int
    names: str
    """Equal for parts whose hashes are of the same weights."""
    bits: str
    """A hexadecimal number, whose bit `b * weights + w` is bit `b` of a hash of the values of weight `w`."""


@dataclass(frozen=True, slots=True)
class Suspect:
    step: RankStep
    history: list[RankStep]
    """The weights' part at the latest steps, up to this one."""
    still: str
    """A hexadecimal number with a bit for each weight that has not changed."""


@dataclass(frozen=True, slots=True)
class Frozen:
    number: int
    """The weight's, among those that are hashed."""
    finding: Finding
    wait: int = 0
    """The steps for which it must stay so before it is told."""


@dataclass(frozen=True, slots=True)
class Evidence:
    tensor: Statistics
    gradient: Statistics | None
    lost_share: float | None = None


@dataclass(slots=True)
class Track:
    """One part of one rank, over the steps at which any of its weights changed. Sets of weights are bits."""

    hashes: Hashes
    history: list[RankStep]
    changes: list[int] = field(default_factory=list)
    explained: int = 0
    frozen: list[Frozen] = field(default_factory=list)

    def update(self, part: RankStep, hashes: Hashes, has_nan: bool, explain: Callable[[int], list[Frozen]]) -> None:
        planes, everyone = _planes(hashes.weights), (1 << hashes.weights) - 1
        changed, difference, self.hashes = 0, int(hashes.bits, 16) ^ int(self.hashes.bits, 16), hashes
        for plane in range(planes):
            changed |= difference >> plane * hashes.weights & everyone
        if not changed:  # evaluation, accumulation, a skipped update or a rate of zero
            return
        window, passed = max(FROZEN_STEPS, -(-SURE_BITS // planes)), part.step - self.history[-1].step
        self.changes, self.history = [*self.changes, changed][-window:], [*self.history, part][-window - 2 :]
        if not has_nan:
            self.frozen = [replace(one, wait=one.wait - passed) for one in self.frozen if not changed >> one.number & 1]
        still = everyone & ~self.explained
        for change in self.changes:
            still &= ~change
        if still and len(self.changes) == window:
            self.explained |= still
            self.frozen += explain(still)


@dataclass
class FrozenWeight(Rule[Hashes, Suspect, list[Frozen]]):
    """A weight that had been changing stands still for 3 steps while others go on. That is the kind `frozen`. If a
    16-bit weight has a gradient, and for 10 steps its updates round to nothing, the kind is `precision`.

    **Why it matters.** That part of the model has stopped learning, and the loss may still fall.

    **Stays silent** for a weight with `requires_grad` off, one that the optimizer wasn't given, a learning rate that is
    zero or dwindles away, a bias whose gradient is only rounding error, and a loss scale. It follows 8 evenly spaced
    ranks, and 768 evenly spaced weights of each. With hundreds of weights, a warning can take up to 24 steps to appear.

    **Try** to find what zeroes its gradient or leaves it out of the update. For lost updates, keep a float32 copy.

    **Evidence.** `gradient` is the weight's, and `weights` lists those that stopped with it. Lost updates have a
    `lost_share` of 1.
    """

    name = "frozen_weight"
    kinds = ("frozen", "precision")
    version = 2
    needs = ("weights",)

    tracks: dict[str, Track] = field(default_factory=dict)

    @staticmethod
    def summarize(rows: Rows) -> Hashes | None:
        if not len(hashed := _hashed(rows)):
            return None
        top = (signatures_of(rows.table)[hashed] * _MIXER >> np.uint64(56)).astype(np.uint8)
        planes = np.unpackbits(top[None], axis=0)[: _planes(len(hashed))]
        return Hashes(
            len(hashed), rows.per_layout(_names), np.packbits(planes, bitorder="little")[::-1].tobytes().hex()
        )

    def update(self, step: Step[Hashes, Suspect, list[Frozen]]) -> None:
        # Evenly spaced ranks stand for all: they fall in different stages of a pipeline.
        for rank in step.ranks[:: -(-len(step.ranks) // MAX_RANKS)]:
            for number, hashes in enumerate(rank.parts if rank.is_whole else ()):
                if hashes:
                    self._follow(step, rank, number, hashes)

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> list[Frozen]:
        judge, rows, still = _Judge(suspect, reader), reader.step(suspect.history[-1]).rows, int(suspect.still, 16)
        numbered = ((number, at) for number, at in enumerate(_hashed(rows).tolist()) if still >> number & 1)
        trained = ((number, rows.dicts[at]) for number, at in numbered if not rows.facts[at].frozen)
        return list(filter(None, (judge.frozen(number, row) for number, row in trained if judge.is_trained(row))))

    def findings(self) -> list[Candidate]:
        """All lost updates have one cause. So have all zero gradients, whose weights coast while momentum lasts."""
        found = [
            with_spread(frozen.finding, last_step=track.history[-1].step)
            for _, track in sorted(self.tracks.items())
            for frozen in track.frozen
            if frozen.wait <= 0
        ]
        groups: list[list[Finding]] = []
        for finding in sorted(found, key=lambda finding: (finding.step, finding.rank)):
            if group := next((group for group in groups if _have_one_cause(group[0], finding)), None):
                group.append(finding)
            else:
                groups.append([finding])
        return [Candidate(_of_all(group)) for group in groups]

    def _follow(
        self, step: Step[Hashes, Suspect, list[Frozen]], rank: RankSummary[Hashes], number: int, hashes: Hashes
    ) -> None:
        key, part = f"{rank.rank:07}|{number}", reference_to(rank.entry, [rank.entry.parts[number]])
        if (track := self.tracks.get(key)) and track.hashes.names == hashes.names:
            track.update(
                part,
                hashes,
                rank.has_nan,
                lambda still: step.explain(Suspect(rank.reference, track.history, f"{still:x}")),
            )
        else:
            self.tracks[key] = Track(hashes, [part])


class _Judge:
    def __init__(self, suspect: Suspect, reader: Reader) -> None:
        self._view = reader.step(suspect.step)
        self._history = [(part.step, reader.step(part).weights) for part in suspect.history]
        self._has_operators = any(facts.kind != "file" for facts in self._view.rows.facts)

    @cached_property
    def _typical_gradient(self) -> float:
        return statistics.median([_rms(gradient) for gradient in self._view.gradients.values()] or [0.0])

    def is_trained(self, row: Row) -> bool:
        view, updates = self._view, self._view.graph.updates
        gradient, update = view.gradients.get(row["node"]), updates.get(row["node"])
        if not row["count"] or non_finite_in(row) or (view.gradients and not gradient and self._has_operators):
            return False
        if update and update.details.get("lr") == 0:
            return False
        if not update and any(call.wired and call.kind == "update" for call in updates.values()):
            return False  # it was left out of the optimizer, which is one way to freeze it
        return not gradient or is_zero(gradient) or _rms(gradient) >= NEGLIGIBLE_GRADIENT * self._typical_gradient

    def frozen(self, number: int, row: Row) -> Frozen | None:
        view, history, name = self._view, self._history, row["node"]
        start = next(at for at, (_, weights) in enumerate(history) if _is_same(weights.get(name), row))
        if len(history) - 1 - start < FROZEN_STEPS:
            return None
        before = history[start - 1][1].get(name) if start else None
        # A weight that is dumped as it is read shows the update of the step before.
        since = history[start + (row["side"] == "output")][0]
        gradient = view.gradients.get(name)
        evidence = Evidence(statistics_of(row), statistics_of(gradient) if gradient else None)
        is_starved = gradient is not None and is_zero(gradient)
        if gradient and not is_starved and row["dtype"] in ("float16", "bfloat16") and (before or self._has_operators):
            cause = f"its updates are too small for {row['dtype']}. Keep a float32 copy of the weights"
            summary = f"{name} has not changed since step {since} although it has a gradient: {cause}"
            evidence = replace(evidence, lost_share=1.0)
            finding = finding_of("precision", "warning", view.rank, since, row, view.source(row), summary, evidence)
            return Frozen(number, finding, ROUNDED_STEPS - (history[-1][0] - history[start][0]))
        if not before or not (is_starved or _relative_change(before, row) >= ABRUPT_CHANGE):
            return None
        summary = f"{name} stopped changing at step {since}, while other weights go on"
        if gradient:
            summary += "; its gradient is all zero" if is_starved else "; it still has a gradient"
        return Frozen(
            number, finding_of("frozen", "warning", view.rank, since, row, view.source(row), summary, evidence)
        )


def _hashed(rows: Rows) -> Positions:
    """All weights, or evenly spaced ones."""
    return rows.weights[:: -(-len(rows.weights) // HASH_BITS) or 1]


def _names(rows: Rows) -> str:
    return digest(*rows.table["key"].take(_hashed(rows)).to_pylist())[:8]


def _planes(weights: int) -> int:
    """The bits of each weight's hash."""
    return min(8, HASH_BITS // weights)


def _is_same(one: Row | None, other: Row) -> bool:
    return one is not None and all(one[name] == other[name] for name in ("fingerprint", "min", "max", "mean", "l2"))


def _rms(row: Row) -> float:
    return float((row["l2"] or 0.0) / math.sqrt(row["count"] or 1))


def _relative_change(before: Row, after: Row) -> float:
    scale = max(abs(after["min"] or 0.0), abs(after["max"] or 0.0)) or 1.0
    return max(abs((before[name] or 0.0) - (after[name] or 0.0)) for name in ("min", "max", "mean")) / scale


def _have_one_cause(first: Finding, later: Finding) -> bool:
    gradients = first.evidence["gradient"], later.evidence["gradient"]
    starved = {not gradient or is_zero(gradient) for gradient in gradients}
    if first.kind != later.kind or len(starved) > 1:
        return False
    return later.kind == "precision" or bool(gradients[1] and True in starved) or later.step - first.step <= TOGETHER


def _of_all(group: list[Finding]) -> Finding:
    first, names = group[0], list(dict.fromkeys(finding.node for finding in group))
    summary = first.summary
    if len(names) > 1:
        summary += f". The same goes for {names[1]}"
        summary += f" and {counted(len(names) - 2, 'other weight')}" if len(names) > 2 else ""
    told = replace(first, summary=summary, evidence=first.evidence | {"weights": names[:MAX_NAMES]})
    return with_spread(told, ranks=sorted({finding.rank for finding in group}), weights=len(names))
