"""Running the rules over a run's pages. Each has a state of its own, so one can be replayed, or fail, alone."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from dumpline.diagnosis import registry
from dumpline.diagnosis.reader import Reader, reference_to
from dumpline.diagnosis.rule import LOOP, Candidate, RankSummary, Rule, Step
from dumpline.diagnosis.step_problems import StepProblems
from dumpline.diagnosis.summaries import (
    OVERVIEW,
    AnyRule,
    Overview,
    codecs_of,
    has_summary,
    summarize,
    summarize_all,
    tag_of,
)
from dumpline.diagnosis.totals import PageTotals
from dumpline.diagnosis.watchpoint_hits import WatchpointHits
from dumpline.errors import StoreError, Unavailable
from dumpline.model.codec import adapter_of, digest
from dumpline.model.halts import Halts
from dumpline.model.verdict import Unchecked
from dumpline.results.records import Closed, Page, Part, RankStep
from dumpline.results.revision import closing_digest

T = TypeVar("T")

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Progress:
    """Where one rule stood after a page."""

    state: Any = field(default_factory=dict)
    """As a JSON value."""
    has_run: bool = False
    """True once some step has had the facts that it needs."""
    failure: str = ""
    """Where and what it raised. It sees no later step, since its state may be half changed."""
    remembered: dict[str, Any] = field(default_factory=dict)
    """What reading rows gave within that page, by a digest of what was asked. A live run's last page is run often."""


@dataclass(frozen=True, slots=True)
class Checkpoint:
    rules: dict[str, Progress] = field(default_factory=dict)
    """By the rule's tag."""

    def of(self, tag: str) -> Progress:
        return self.rules.get(tag) or Progress()


@dataclass(slots=True)
class Results:
    """What the rules say after a checkpoint."""

    candidates: dict[AnyRule, list[Candidate]] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)


def all_rules() -> list[AnyRule]:
    """The registry's, and two that gather what other stages found."""
    return [*registry.RULES, StepProblems, WatchpointHits]


def rules_digest() -> str:
    return digest(*map(tag_of, all_rules()))


def state_of(rule: type[T], checkpoint: Checkpoint) -> T:
    state: T = adapter_of(rule).validate_python(checkpoint.of(tag_of(rule)).state)  # type: ignore[arg-type]
    return state


def run_page(
    page: Page, before: Checkpoint, last: Checkpoint, reader: Reader, *, unchanged: bool, regrouped: bool
) -> Checkpoint:
    """`before` is the previous page's, and `last` this page's own from the last time.

    If this page and those before it are `unchanged` since then, only the rules that are new are run.
    """
    steps = _Steps(page, reader, last.of(OVERVIEW).remembered)
    after = {}
    for rule in all_rules():
        tag = tag_of(rule)
        if unchanged and tag in last.rules:
            after[tag] = last.rules[tag]
        else:
            after[tag] = _Run(rule, steps, last.of(tag).remembered).advance(before, regrouped)
    return Checkpoint(after | {OVERVIEW: Progress(remembered=steps.memory.used)})


def results_of(checkpoint: Checkpoint, halts: Halts) -> Results:
    results = Results()
    for rule in all_rules():
        progress = checkpoint.of(tag_of(rule))
        failure = progress.failure
        try:
            state = state_of(rule, checkpoint)
            results.candidates[rule] = [*state.findings(), *rule.judge(halts)]
            results.caveats += state.caveats()
            results.gaps += state.gaps()
        except Exception as error:
            failure = failure or _failure(rule, "at the end", error)
        if failure:
            results.failures.append(failure)
        elif rule.needs and not progress.has_run:
            results.unchecked.append(Unchecked(rule.name, list(rule.needs)))
    return results


def _failure(rule: AnyRule, where: str, error: Exception) -> str:
    _log.debug("The rule %s failed", rule.name, exc_info=True)
    return f"was not fully checked: the rule {rule.name} failed {where} with {error!r:.200}. This is a bug in Dumpline"


class _Memory:
    def __init__(self, known: dict[str, Any]) -> None:
        self._known = known
        self.used: dict[str, Any] = {}

    def knows(self, key: str) -> bool:
        if key in self._known:
            self.used[key] = self._known[key]
        return key in self.used


class _Steps:
    """A page's measured steps, with what all rules share."""

    def __init__(self, page: Page, reader: Reader, remembered: dict[str, Any]) -> None:
        self.page, self.reader, self.memory = page, reader, _Memory(remembered)
        self._overviews: dict[int, list[tuple[RankStep, Overview]]] = {}
        self._compared: dict[int, Closed | None] = {}
        self._late: dict[str, dict[str, Any]] = {}
        """All the summaries that a part lacks are made together, so that its rows are read once."""

    @cached_property
    def totals(self) -> PageTotals:
        return self.reader.totals(self.page)

    @cached_property
    def numbers(self) -> list[int]:
        return self.page.numbers

    def entries(self, step: int, rule: AnyRule) -> Iterator[tuple[RankStep, bool]]:
        """Those that have what the rule needs, each with whether it holds NaN."""
        if rule is StepProblems:
            return ((entry, False) for _, entry in sorted(self.page.steps[step].items()))
        if step not in self._overviews:
            entries = (entry for _, entry in sorted(self.page.steps[step].items()) if entry.measured)
            self._overviews[step] = [(entry, self._overview(entry)) for entry in entries]
        needs = set(rule.needs)
        return ((entry, overview.has_nan) for entry, overview in self._overviews[step] if needs.issubset(overview.has))

    def compared(self, step: int) -> Closed | None:
        if step not in self._compared:
            closed = self.page.closed.get(step)
            self._compared[step] = closed if closed and closed.digest == closing_digest(self.page.steps[step]) else None
        return self._compared[step]

    def summary(self, rule: AnyRule | None, entry: RankStep, part: Part, memory: _Memory) -> Any:
        """The one that the worker made or, for a rule that is newer than the part, one of its stored rows."""
        tag = tag_of(rule) if rule else OVERVIEW
        if not part.summary or not part.summary.rows:
            return None
        if tag in part.summary.rules:
            return part.summary.rules[tag]
        reference = reference_to(entry, [part])
        if not memory.knows(key := digest(entry.step, reference.identity)):
            if key not in self._late:
                self._late[key] = summarize_all(self.reader.step(reference).rows, part.summary.rules)
            late = self._late[key]
            memory.used[key] = late[tag] if tag in late else summarize(rule, self.reader.step(reference).rows)
        return memory.used[key]

    def _overview(self, entry: RankStep) -> Overview:
        parts = list(filter(None, (self.summary(None, entry, part, self.memory) for part in entry.parts)))
        has = [need for part in parts for need in part["has"]]
        has += [LOOP] * any(summary.totals for summary in entry.summaries)
        return Overview(has, any(part["has_nan"] for part in parts))


class _Run:
    """One rule over one page."""

    def __init__(self, rule: AnyRule, steps: _Steps, remembered: dict[str, Any]) -> None:
        self._rule, self._steps, self._memory, self._codecs = rule, steps, _Memory(remembered), codecs_of(rule)

    def advance(self, before: Checkpoint, regrouped: bool) -> Progress:
        rule, start = self._rule, before.of(tag_of(self._rule))
        if start.failure:
            return Progress(start.state, start.has_run, start.failure)
        state, has_run, failure = state_of(rule, before), start.has_run, ""
        if rule.update is Rule.update:
            return Progress()
        if regrouped:
            state.regroup()
        for number in self._steps.numbers if rule.sees_light_steps else sorted(self._steps.page.steps):
            try:
                if step := self._step(number):
                    has_run = True
                    state.update(step)
            except (StoreError, Unavailable):
                raise  # the store is at fault, and another try may succeed
            except Exception as error:
                failure = _failure(rule, f"at step {number}", error)
                break
        try:
            return Progress(adapter_of(rule).dump_python(state, mode="json"), has_run, failure, self._memory.used)
        except Exception as error:
            return Progress(start.state, has_run, failure or _failure(rule, "to store its state", error))

    def _step(self, number: int) -> Step[Any, Any, Any] | None:
        rule, page = self._rule, self._steps.page
        totals = self._steps.totals.of(number)
        if number not in page.steps:
            return Step(number, [], totals, None, [], self._explain)
        ranks = [RankSummary(entry, self._parts(entry), nan) for entry, nan in self._steps.entries(number, rule)]
        if not (ranks or (totals and rule.sees_light_steps)):
            return None
        return Step(number, ranks, totals, self._steps.compared(number), page.checks.get(number, []), self._explain)

    def _parts(self, entry: RankStep) -> list[Any]:
        if not has_summary(self._rule):
            return []
        stored = (self._steps.summary(self._rule, entry, part, self._memory) for part in entry.parts)
        return list(map(self._codecs.summary.validate_python, stored))

    def _explain(self, suspect: object) -> Any:
        codecs, memory = self._codecs, self._memory
        if not memory.knows(key := digest(codecs.suspect.dump_json(suspect))):
            explanation = self._rule.explain(suspect, self._steps.reader)
            memory.used[key] = codecs.explanation.dump_python(explanation, mode="json")
        return codecs.explanation.validate_python(memory.used[key])
