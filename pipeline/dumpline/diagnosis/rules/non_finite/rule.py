"""From each rank's causes at each step to one finding per cause."""

from dataclasses import dataclass, field, replace

from dumpline.diagnosis.evidence import with_spread
from dumpline.diagnosis.reader import Reader
from dumpline.diagnosis.rows import Rows
from dumpline.diagnosis.rule import Candidate, RankSummary, Rule, Step
from dumpline.diagnosis.rules.non_finite.causes import Cause, causes_in
from dumpline.diagnosis.rules.non_finite.reasons import TOO_LARGE
from dumpline.diagnosis.rules.non_finite.skipped_steps import FROM_START, SkippedSteps
from dumpline.model.codec import digest
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep

MAX_FAULTS = 20
MAX_NOTES = 20
MAX_PATTERNS = 2_000
_SKIPPED = ("skipped", False)
"""In place of a cause's id, for a step whose update was skipped."""


@dataclass(frozen=True, slots=True)
class Suspect:
    step: RankStep
    previous: RankStep | None


@dataclass(slots=True)
class Reach:
    """A cause, and how far it and its effects go."""

    cause: Cause
    ranks: list[int]
    last_step: int

    def add(self, rank: int) -> None:
        if rank not in self.ranks:
            self.ranks.append(rank)

    @property
    def finding(self) -> Finding:
        return with_spread(self.cause.finding, ranks=sorted(self.ranks), last_step=self.last_step)


@dataclass
class NonFinite(Rule[str, Suspect, list[Cause]]):
    """NaN or Inf began at this operator, and reached the loss, a weight or a result. Where it was absorbed or never
    used, the finding is a note.

    **Why it matters.** One such value soon makes every weight on every rank NaN, far from where it began.

    **Stays silent**, but for a note, for masks, for values that a select drops, for uninitialised memory, and for the
    overflows that a loss scaler skips.

    **Try** what the finding's `advice` says.

    **Evidence.** See [non-finite values](verdicts.md#non-finite-values).
    """

    name = "non_finite"
    kinds = ("non_finite",)
    version = 4
    absorbs = ("device_overflow", "crash", "divergence")

    faults: dict[str, Reach] = field(default_factory=dict)
    notes: dict[str, Reach] = field(default_factory=dict)
    previous: dict[int, tuple[RankStep, list[str]]] = field(default_factory=dict)
    """Each rank's last step, with its summaries."""
    ruined: dict[int, str] = field(default_factory=dict)
    """The ranks whose weights are non-finite, with the fault to blame."""
    patterns: dict[str, list[tuple[str, bool]]] = field(default_factory=dict)
    """Steps that look alike have the same causes: for each pattern, their ids and whether they last."""
    skipped: SkippedSteps = field(default_factory=SkippedSteps)

    @staticmethod
    def summarize(rows: Rows) -> str | None:
        """Equal for parts in which the same tensors hold the same kinds of non-finite value."""
        return digest(rows.layout, rows.non_finite.tobytes()) if rows.non_finite.any() else None

    def update(self, step: Step[str, Suspect, list[Cause]]) -> None:
        if len(self.patterns) > MAX_PATTERNS:
            self.patterns.clear()
        self.skipped.note_step(step.number)
        affected = [rank for rank in step.ranks if rank.summaries]
        patterns = {rank.rank: self._pattern(rank) for rank in affected if rank.rank not in self.ruined}
        scaled, blamed = self._take_in(self._new_causes(step, patterns), patterns)
        for rank in affected:
            causes = self.patterns[patterns[rank.rank]] if rank.rank in patterns else [(self.ruined[rank.rank], True)]
            self._spread(causes, rank.rank, step.number)
        if skipping := [rank for rank, pattern in patterns.items() if _SKIPPED in self.patterns[pattern]]:
            self.skipped.skip(step.number, skipping, scaled, blamed)
        else:
            self.skipped.recover()
        if self.skipped.streak is None or self.skipped.streak.count < FROM_START:  # each may show a lower scale
            self.patterns = {pattern: ids for pattern, ids in self.patterns.items() if _SKIPPED not in ids}
        self.previous |= {rank.rank: (rank.reference, rank.summaries) for rank in step.ranks if rank.entry.rows}

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> list[Cause]:
        return causes_in(reader.step(suspect.step), reader.step(suspect.previous) if suspect.previous else None)

    def findings(self) -> list[Candidate]:
        reaches = sorted(self.faults.values(), key=lambda reach: (reach.cause.finding.step, reach.cause.position))
        faults = [Candidate(self._with_skips(reach), may_be_harmless=reach.cause.may_be_mask) for reach in reaches]
        notes: dict[str, Finding] = {}
        for reach in self.notes.values():  # a mask may meet another end at each step
            notes.setdefault(reach.cause.finding.node, reach.finding)
        return faults + [
            Candidate(found) for found in (self.skipped.fault(), *notes.values(), self.skipped.note()) if found
        ]

    @staticmethod
    def absorb(cause: Finding, effect: Finding) -> Finding | None:
        """Ranks differ once one of them holds NaN, and a job that checks its loss raises at once."""
        if cause.severity != "fault":
            return None
        if effect.kind != "crash":
            return Rule.absorb(cause, effect)
        is_prompt = effect.step - cause.step in (0, 1)
        return replace(cause, summary=f"{cause.summary}. {effect.summary}") if is_prompt else None

    def _with_skips(self, reach: Reach) -> Finding:
        return self.skipped.told_with(reach.finding) if reach.cause.id == self.skipped.blamed else reach.finding

    def _pattern(self, rank: RankSummary[str]) -> str:
        previous, summaries = self.previous.get(rank.rank, (None, []))
        is_adjacent = previous.step == rank.entry.step - 1 if previous else None
        return digest(repr((is_adjacent, summaries, rank.summaries, sorted(rank.entry.graphs.items()))))

    def _new_causes(self, step: Step[str, Suspect, list[Cause]], patterns: dict[int, str]) -> list[Cause]:
        """Of the patterns that are new, with first-hand causes first."""
        causes = []
        for rank in step.ranks:
            if rank.rank in patterns and patterns[rank.rank] not in self.patterns:
                self.patterns[patterns[rank.rank]] = []
                causes += step.explain(Suspect(rank.reference, self.previous.get(rank.rank, (None,))[0]))
        causes = [replace(cause, second_hand=True) if _was_sent(cause, causes) else cause for cause in causes]
        return sorted(
            causes, key=lambda cause: (cause.second_hand, not cause.certain, cause.position, cause.finding.rank)
        )

    def _take_in(self, causes: list[Cause], patterns: dict[int, str]) -> tuple[list[Cause], str]:
        """Returns the causes of a skipped update, and the id of a fault that answers for it."""
        if harmed := any(cause.lasting for cause in causes):
            for cause in self.skipped.take_back():
                if reach := self.faults.get(self._admit(cause)):
                    reach.add(cause.finding.rank)
        scaled, blamed = [] if harmed or self.ruined else [cause for cause in causes if cause.scaling], ""
        for cause in causes:
            ids = self.patterns[patterns[cause.finding.rank]]
            if not (scaled and cause.excusable):
                ids.append((self._admit(cause), cause.lasting))
                blamed = blamed or (ids[-1][0] if cause.scaling else "")
            if scaled and cause.scaling:
                ids.append(_SKIPPED)
        return scaled, blamed

    def _spread(self, causes: list[tuple[str, bool]], rank: int, step: int) -> None:
        for name, lasting in causes:
            if reach := self.faults.get(name) or self.notes.get(name):
                reach.add(rank)
                reach.last_step = step
            if lasting:
                self.ruined.setdefault(rank, name)

    def _admit(self, cause: Cause) -> str:
        """The id of the finding that answers for a cause."""
        is_fault = cause.finding.severity == "fault"
        kept, most = (self.faults, MAX_FAULTS) if is_fault else (self.notes, MAX_NOTES)
        if cause.id in kept:
            return cause.id
        if is_fault and (earlier := self._earlier_fault(cause)):
            return earlier
        if len(kept) < most or (is_fault and not cause.may_be_mask):
            kept[cause.id] = Reach(cause, [], cause.finding.step)
        return cause.id

    def _earlier_fault(self, cause: Cause) -> str | None:
        """The id of one that the cause repeats, or is an effect of."""
        firm = [reach.cause for reach in self.faults.values() if not reach.cause.may_be_mask]
        if not firm:
            return None
        if same := next((other for other in firm if cause.mistake and cause.mistake == other.mistake), None):
            return same.id
        if cause.why == "overflow" and (ongoing := self._ongoing_overflow(cause)):
            return ongoing
        may_follow = not cause.certain and not cause.may_be_mask and not all(_precedes(cause, other) for other in firm)
        return firm[0].id if cause.second_hand or may_follow or len(firm) >= MAX_FAULTS else None

    def _ongoing_overflow(self, cause: Cause) -> str | None:
        """Values that have grown too large overflow in one place after another."""
        previous = self.previous.get(cause.finding.rank)
        since = previous[0].step if previous else cause.finding.step
        ongoing = (
            name for name, reach in self.faults.items() if reach.cause.why in TOO_LARGE and reach.last_step >= since
        )
        return next(ongoing, None)


def _was_sent(cause: Cause, causes: list[Cause]) -> bool:
    """True for an input that another rank made, in a pipeline that the job doesn't declare."""
    if cause.finding.evidence["origin"] != "input" or not cause.passed:
        return False
    others = (other for other in causes if other.finding.rank != cause.finding.rank)
    return any(cause.passed[0] in other.passed and other.finding.evidence["origin"] != "input" for other in others)


def _precedes(cause: Cause, other: Cause) -> bool:
    """True if it comes earlier on the same rank and step, and so cannot be the other's effect."""
    together = (cause.finding.rank, cause.finding.step) == (other.finding.rank, other.finding.step)
    return together and cause.position < other.position
