"""A rank that the others wait for, step after step."""

from dataclasses import dataclass, field, replace

import numpy as np

from dumpline.diagnosis.evidence import to_json, with_spread
from dumpline.diagnosis.rule import LOOP, Candidate, Rule, Step
from dumpline.diagnosis.totals import StepTotals
from dumpline.model.observations import Transfer
from dumpline.model.spans import describe, to_spans
from dumpline.model.verdict import Finding

MAX_STREAKS = 16
TIERS = ((2.5, 0.3, 3), (2.5, 0.04, 10), (1.5, 0.5, 30))
"""So many times its peers' time, and so many seconds more, for so many steps. Sharing a core can double a rank's."""
BASELINE_STEPS = 3
PHASE_COLUMNS = ("loading", "forward", "backward", "update")
_WORDS = {
    "loading": ("before the forward pass", "Look at its data and its loader"),
    "forward": ("in the forward pass", "Compare its batches' sizes with the others', and check its device"),
    "backward": ("in the backward pass", "Compare its batches' sizes with the others', and check its device"),
    "update": ("in the update", "Check its device"),
    "other": ("in the loop's own code", "Look for work that only it does, such as logging"),
}


@dataclass(frozen=True, slots=True)
class Evidence:
    seconds: float
    peers: float
    phase: str


@dataclass(slots=True)
class Slow:
    since: int
    last_step: int
    evidence: Evidence
    counts: list[int]
    """For each tier, the steps in a row that have met it."""
    is_told: bool = False


@dataclass
class Straggler(Rule[None, None, None]):
    """One rank's own time, with its waits left out, is far above its peers', and they wait for it: 2.5 times theirs and
    0.3 s more for 3 steps in a row, or 0.04 s more for 10; or 1.5 times theirs and 0.5 s more for 30.

    **Why it matters.** The whole job runs at the pace of that rank, and every rank's step takes equally long, so no log
    shows which it is.

    **Stays silent** for a single pause, for jitter of milliseconds, for ranks that share cores, for ranks that nobody
    waits for, and for a pipeline's stage, unless that has slowed to twice its own first steps. On an accelerator it
    sees a slow host, and not a slow device.

    **Try** what the finding says for its phase: the rank's data, the sizes of its batches, or its device.

    **Evidence.** Its own `seconds` at that step, the median of its `peers`, and the `phase` that has most of the
    difference.
    """

    name = "straggler"
    kinds = ("straggler",)
    version = 1
    needs = (LOOP,)
    sees_light_steps = True

    slow: dict[int, Slow] = field(default_factory=dict)
    found: dict[int, Slow] = field(default_factory=dict)
    steps: int = 0
    is_pipeline: bool = False
    baselines: dict[int, float] = field(default_factory=dict)
    """In a pipeline, each rank's longest own time in the steps after its first."""

    def update(self, step: Step[None, None, None]) -> None:
        if not (totals := step.totals) or len(ranks := totals.ranks) < 2:
            return
        waiting = totals.numbers("waiting")
        own, self.steps = totals.numbers("seconds") - waiting, self.steps + 1
        self.is_pipeline |= any(seen.peer is not None for _, seen in step.observed(Transfer))
        self.is_pipeline |= bool(np.isnan(totals.numbers("loss")).any() and not np.isnan(totals.numbers("loss")).all())
        if self.steps == 1 or (self.is_pipeline and self.steps <= BASELINE_STEPS):
            pairs = zip(ranks, own.tolist(), strict=True) if self.steps > 1 else ()
            self.baselines |= {rank: max(seconds, self.baselines.get(rank, 0.0)) for rank, seconds in pairs}
            return
        peers, waited = float(np.sort(own)[(len(own) - 1) // 2]), float(np.sort(waiting)[len(own) // 2])
        is_slow = (own >= 1.5 * peers) & (own - peers >= TIERS[1][1]) & (2 * waited >= own - peers)
        slowest = sorted(np.flatnonzero(is_slow).tolist(), key=lambda at: -own[at])[:MAX_STREAKS]
        slow = {ranks[at]: at for at in slowest if own[at] > 2 * self.baselines.get(ranks[at], 0.0)}
        self.slow = {rank: streak for rank, streak in self.slow.items() if rank in slow or rank not in ranks}
        for rank, at in slow.items():
            self._note(step.number, rank, totals, at, float(own[at]), peers)

    def findings(self) -> list[Candidate]:
        if not self.found:
            return []
        rank, slow = min(self.found.items(), key=lambda pair: (pair[1].since, -pair[1].evidence.seconds))
        seen, (where, advice) = slow.evidence, _WORDS[slow.evidence.phase]
        summary = f"Rank {rank} keeps the others waiting from step {slow.since} to step {slow.last_step}: its own work "
        summary += f"takes {seen.seconds:.3g} s, and theirs {seen.peers:.3g} s. Most of that is {where}. "
        summary += f"The same goes for {describe('rank', to_spans(self.found.keys() - {rank}))}. " * (
            len(self.found) > 1
        )
        found = Finding("straggler", "warning", rank, slow.since, "loop", None, summary + advice, to_json(seen))
        return [Candidate(with_spread(found, ranks=sorted(self.found), last_step=slow.last_step))]

    def regroup(self) -> None:
        self.slow, self.steps, self.is_pipeline, self.baselines = {}, 0, False, {}

    def _note(self, step: int, rank: int, totals: StepTotals, at: int, own: float, peers: float) -> None:
        if rank not in self.slow:
            evidence = Evidence(round(own, 4), round(peers, 4), _phase_of(totals, at, own - peers))
            self.slow[rank] = Slow(step, step, evidence, [0] * len(TIERS))
        slow = self.slow[rank]
        meets = [own >= times * peers and own - peers >= seconds for times, seconds, _ in TIERS]
        slow.counts, slow.last_step = [(count + 1) * met for count, met in zip(slow.counts, meets, strict=True)], step
        if rank in self.found and slow.is_told:
            self.found[rank].last_step = step
        elif (
            any(count >= tier[2] for count, tier in zip(slow.counts, TIERS, strict=True))
            and len(self.found) < MAX_STREAKS
        ):
            slow.is_told = True
            self.found.setdefault(rank, replace(slow))


def _phase_of(totals: StepTotals, at: int, excess: float) -> str:
    """The others wait within some phase, which hides a difference in that one."""
    times = {name: totals.numbers(name) for name in PHASE_COLUMNS}
    more = {name: float(own[at] - own.min()) for name, own in times.items()}
    if more[longest := max(more, key=more.__getitem__)] >= excess / 2:
        return longest
    return next((name for name, own in times.items() if own[at] - totals.numbers("waiting")[at] >= excess / 2), "other")
