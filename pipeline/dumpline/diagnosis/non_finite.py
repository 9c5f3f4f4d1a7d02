"""From each rank's causes at each step to one finding per cause."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from dumpline.diagnosis.causes import Cause
from dumpline.diagnosis.reasons import TOO_LARGE
from dumpline.diagnosis.skips import FROM_START, Skips
from dumpline.model.codec import digest
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep

MAX_FAULTS = 20
MAX_NOTES = 20
MAX_PATTERNS = 2_000
_SKIPPED = "skipped"
"""In place of an id, for the causes of a step whose update was skipped."""

Look = Callable[[RankStep, RankStep | None], list[Cause]]


@dataclass(slots=True)
class Reach:
    """A cause, and how far it and its effects go."""

    cause: Cause
    ranks: list[int]
    last_step: int

    def extend(self, entry: RankStep) -> None:
        if entry.rank not in self.ranks:
            self.ranks.append(entry.rank)
        self.last_step = entry.step


@dataclass(slots=True)
class NonFinite:
    """The state of a fold over steps in order."""

    faults: dict[str, Reach] = field(default_factory=dict)
    notes: dict[str, Reach] = field(default_factory=dict)
    previous: dict[int, RankStep] = field(default_factory=dict)
    spoilt: dict[int, str] = field(default_factory=dict)
    """The ranks whose weights are non-finite, with the fault to blame."""
    patterns: dict[str, list[tuple[str, bool]]] = field(default_factory=dict)
    """Steps that look alike have the same causes: for each look, their ids and whether they last."""
    skips: Skips = field(default_factory=Skips)

    def fold(self, entries: list[RankStep], look: Look) -> None:
        """`entries` are the measured ranks of the next step."""
        if len(self.patterns) > MAX_PATTERNS:
            self.patterns.clear()
        affected = [each for each in entries if any(summary.pattern for summary in each.summaries)]
        looks = {each.rank: self._look_of(each) for each in affected if each.rank not in self.spoilt}
        found = []
        for entry in affected:
            if entry.rank in looks and looks[entry.rank] not in self.patterns:
                self.patterns[looks[entry.rank]] = []
                found += look(entry, self.previous.get(entry.rank))
        found = [replace(each, second_hand=True) if _was_sent(each, found) else each for each in found]
        found.sort(key=lambda each: (each.second_hand, not each.certain, each.position, each.finding.rank))
        if harmed := any(each.lasting for each in found):
            for cause in self.skips.take_back():
                if reach := self.faults.get(self._admit(cause)):
                    reach.ranks += [cause.finding.rank] * (cause.finding.rank not in reach.ranks)
        scaled = [] if harmed or self.spoilt else [each for each in found if each.scaling]
        answering = ""
        for cause in found:
            blamed = self.patterns[looks[cause.finding.rank]]
            if not (scaled and cause.excusable):
                blamed.append((self._admit(cause), cause.lasting))
                answering = answering or blamed[-1][0] * bool(cause.scaling)
            blamed += [(_SKIPPED, False)] * bool(scaled and cause.scaling)
        skipping = {rank: each for rank, each in looks.items() if (_SKIPPED, False) in self.patterns[each]}

        for entry in affected:
            blamed = self.patterns[looks[entry.rank]] if entry.rank in looks else [(self.spoilt[entry.rank], True)]
            for name, lasting in blamed:
                if reach := self.faults.get(name) or self.notes.get(name):
                    reach.extend(entry)
                if lasting:
                    self.spoilt.setdefault(entry.rank, name)
        if skipping:
            self.skips.skip(entries[0].step, list(skipping), scaled, answering)
        elif entries:
            self.skips.recover()
        if self.skips.streak is None or self.skips.streak.count < FROM_START:  # each may show a lower scale
            self.patterns = {each: ids for each, ids in self.patterns.items() if (_SKIPPED, False) not in ids}
        for entry in entries:
            parts = [replace(part, summary=part.summary and replace(part.summary, problems=[])) for part in entry.parts]
            self.previous[entry.rank] = replace(entry, parts=parts, location="", pending=[])

    def findings(self) -> list[tuple[bool, Finding]]:
        """Each with whether it may be only a mask."""
        reaches = sorted(self.faults.values(), key=lambda each: (each.cause.finding.step, each.cause.position))
        notes: dict[str, Reach] = {}
        for each in self.notes.values():  # a mask may meet another end at each step
            notes.setdefault(each.cause.finding.node, each)
        faults = [(each.cause.like_mask, self._explained(each)) for each in reaches]
        if streak := self.skips.fault():
            faults.insert(sum(each.step <= streak.step for _, each in faults), (False, streak))
        said = [*map(_finding, notes.values()), *filter(None, [self.skips.note()])]
        return faults + [(False, each) for each in said]

    def _explained(self, reach: Reach) -> Finding:
        return self.skips.explain(_finding(reach)) if reach.cause.id == self.skips.blamed else _finding(reach)

    def _look_of(self, entry: RankStep) -> str:
        previous = self.previous.get(entry.rank)
        earlier = [previous.step == entry.step - 1, *(each.pattern for each in previous.summaries)] if previous else []
        return digest(repr((earlier, [each.pattern for each in entry.summaries], sorted(entry.graphs.items()))))

    def _admit(self, cause: Cause) -> str:
        """The id of the finding that answers for a cause."""
        finding = cause.finding
        kept, most = (self.faults, MAX_FAULTS) if finding.severity == "fault" else (self.notes, MAX_NOTES)
        if cause.id in kept:
            return cause.id
        firm = [each.cause for each in self.faults.values() if not each.cause.like_mask]
        if kept is self.faults and firm:
            if same := next((each for each in firm if _is_same_mistake(cause, each)), None):
                return same.id
            if cause.why == "overflow" and (ongoing := self._ongoing_overflow(cause)):
                return ongoing
            may_follow = not cause.certain and not cause.like_mask and not all(_precedes(cause, each) for each in firm)
            if cause.second_hand or may_follow or len(firm) >= most:
                return firm[0].id
        if len(kept) < most or (kept is self.faults and not cause.like_mask):
            kept[cause.id] = Reach(cause, [], finding.step)
        return cause.id

    def _ongoing_overflow(self, cause: Cause) -> str | None:
        """Values that have grown too large overflow in one place after another."""
        previous = self.previous.get(cause.finding.rank)
        since = previous.step if previous else cause.finding.step
        found = (name for name, each in self.faults.items() if each.cause.why in TOO_LARGE and each.last_step >= since)
        return next(found, None)


def _was_sent(cause: Cause, found: list[Cause]) -> bool:
    """Whether it is an input that another rank made, as the stages of a pipeline do."""
    if cause.finding.evidence["origin"] != "input" or not cause.passed:
        return False
    others = (each for each in found if each.finding.rank != cause.finding.rank)
    return any(cause.passed[0] in each.passed and each.finding.evidence["origin"] != "input" for each in others)


def _is_same_mistake(cause: Cause, other: Cause) -> bool:
    """Whether they are turns of one line in one scope, and no reason tells them apart."""
    one, two = ((each.finding.source, each.finding.node.rpartition("-op")[0], each.why) for each in (cause, other))
    return all(one[:2]) and one == two


def _precedes(cause: Cause, other: Cause) -> bool:
    """Whether it comes earlier on the same rank and step, and so cannot be the other's effect."""
    together = (cause.finding.rank, cause.finding.step) == (other.finding.rank, other.finding.step)
    return together and cause.position < other.position


def _finding(reach: Reach) -> Finding:
    evidence = reach.cause.finding.evidence
    spread = evidence.get("spread", {}) | {"ranks": sorted(reach.ranks), "last_step": reach.last_step}
    return replace(reach.cause.finding, evidence=evidence | {"spread": spread})
