"""The diagnosis as a fold over a run's steps in order, which can be resumed after any page."""

from dataclasses import dataclass, field

from dumpline.diagnosis.causes import Cause, causes_at
from dumpline.diagnosis.device_overflows import with_overflows
from dumpline.diagnosis.divergence import WINDOW, first_divergence
from dumpline.diagnosis.non_finite import NonFinite
from dumpline.diagnosis.optimizer_only import OptimizerOnly
from dumpline.diagnosis.reading import Reading
from dumpline.model.codec import digest
from dumpline.model.verdict import Finding, Problem
from dumpline.results.records import Closed, Page, RankStep
from dumpline.results.revision import closing_digest

VERSION = 4
"""Raise it when the rules change: checkpoints of another version are made again."""
MAX_PROBLEMS = 1_000
MAX_CAVEATS = 20


@dataclass(slots=True)
class State:
    non_finite: NonFinite = field(default_factory=NonFinite)
    window: list[Closed] = field(default_factory=list)
    divergence: Finding | None = None
    overflow: Finding | None = None
    problems: list[Problem] = field(default_factory=list)
    unlisted_problems: int = 0
    noted: list[str] = field(default_factory=list)
    """The caveats that came with the steps."""
    optimizer_only: OptimizerOnly = field(default_factory=OptimizerOnly)

    @property
    def caveats(self) -> list[str]:
        return self.optimizer_only.caveats() + self.noted

    def findings(self) -> list[Finding]:
        """Most important first."""
        found = self.non_finite.findings()
        faults = [each for like_mask, each in found if each.severity == "fault" and not like_mask]
        if self.overflow and not any(each.step <= self.overflow.step for each in faults):
            faults.insert(0, self.overflow)
        # Ranks differ once one of them holds NaN, which is no second cause.
        if self.divergence and not any(each.step <= self.divergence.step for each in faults):
            faults.insert(0, self.divergence)
        return faults + [each for like_mask, each in found if each.severity != "fault" or like_mask]


@dataclass(slots=True)
class Conclusions:
    """What reading segments and agreements gave, by a digest of what was read, so that a replay needn't read again."""

    causes: dict[str, list[Cause]] = field(default_factory=dict)
    divergences: dict[str, Finding | None] = field(default_factory=dict)


def fold_page(state: State, page: Page, reading: Reading, known: Conclusions) -> Conclusions:
    """Changes `state`."""
    used = Conclusions()

    def look(entry: RankStep, previous: RankStep | None) -> list[Cause]:
        key = digest(entry.identity, previous.identity if previous else "")
        used.causes[key] = known.causes[key] if key in known.causes else causes_at(reading, entry, previous)
        return used.causes[key]

    for step, ranks in sorted(page.steps.items()):
        entries = [each for _, each in sorted(ranks.items()) if each.measured]
        _note_problems(state, [each for _, each in sorted(ranks.items())])
        state.non_finite.fold(entries, look)
        state.overflow = with_overflows(state.overflow, entries, reading)
        state.optimizer_only.fold(entries, reading)
        closed = page.closed.get(step)
        if state.divergence or not closed or closed.digest != closing_digest(ranks):
            continue
        if any(entry.is_cut_short for entry in entries):
            continue
        if closed.failure:
            state.problems.append(Problem(entries[0].location, f"could not be compared across ranks: {closed.failure}"))
            continue
        if state.window and closed.pattern not in ("", state.window[-1].pattern):
            key = digest(*(each.digest for each in [*state.window, closed]))
            if key not in known.divergences:
                known.divergences[key] = first_divergence(reading, state.window, closed, entries)
            state.divergence = used.divergences[key] = known.divergences[key]
        state.window = [*state.window, closed][-WINDOW:]
    return used


def _note_problems(state: State, entries: list[RankStep]) -> None:
    for summary in (summary for entry in entries for summary in entry.summaries):
        room = max(0, MAX_PROBLEMS - len(state.problems))
        state.problems += summary.problems[:room]
        state.unlisted_problems += len(summary.problems[room:]) + summary.unlisted_problems
        state.noted += [each for each in summary.caveats if each not in state.noted]
        del state.noted[MAX_CAVEATS:]
