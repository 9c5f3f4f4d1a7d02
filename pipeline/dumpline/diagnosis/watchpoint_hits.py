"""What watchpoints add to a verdict: a finding at each one's first hit, and word of what could not be checked."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

from dumpline.diagnosis.evidence import finding_of, source_of, with_spread
from dumpline.diagnosis.reader import Reader
from dumpline.diagnosis.rule import Rule, Step
from dumpline.model.verdict import Finding, Problem
from dumpline.results.checks import ALL_RANKS, Check, Counts, Watched
from dumpline.results.records import RankStep
from dumpline.watchpoints.reasons import Reason, explain

_EXPECTED = Reason.NAN | Reason.INF | Reason.PREVIOUS_NON_FINITE | Reason.NO_PREVIOUS | Reason.SHORT_HISTORY
"""Every run begins with no past, and non-finite values are reported anyway."""
_COMPARISONS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
_SENTENCES = {
    "weight_not_changed": "it has not changed beyond its tolerance",
    "operator_overflow": "the device recorded an overflow",
    "dead": "it has stayed zero for {steps}",
    "saturated": "it has stayed at its limits for {steps}",
    "loss_plateau": "it has reached no new low for {steps}",
    "replicas_differ": "it differs from the copy on {ranks}",
    "spike": "it is {actual} times its recent median, above {threshold}",
    "rank_outlier": "it is a factor of {actual} from the median of the ranks, above {threshold}",
    "cast_overflow": "{actual}% of its values would overflow, above {threshold}%",
    "cast_underflow": "{actual}% of its values would round to zero, above {threshold}%",
}
"""For the conditions whose parameter's name doesn't say what was found."""


@dataclass(frozen=True, slots=True)
class Evidence:
    watchpoint: str
    condition: str
    parameter: str
    threshold: object
    actual: object
    side: str
    slot: int
    previous_step: int | None
    order: int


@dataclass(frozen=True, slots=True)
class Suspect:
    check: Check
    watchpoint: str
    ranks: list[RankStep]
    """Those that the check covers."""


@dataclass(slots=True)
class Total:
    """One watchpoint's results so far."""

    counts: Counts = field(default_factory=Counts)
    first: Finding | None = None
    ranks: list[int] = field(default_factory=list)
    last_step: int = 0
    lost: tuple[str, str] | None = None
    """The path of the first file that it needed and could not read, and the reason."""


@dataclass(slots=True)
class Group:
    """The results of the watchpoints that are checked together."""

    totals: dict[str, Total] = field(default_factory=dict)
    failure: tuple[str, str] | None = None
    """The place of the first check that was given up, and the cause."""


@dataclass
class WatchpointHits(Rule[None, Suspect, Finding]):
    """It follows every watchpoint that a check names. Its answers are for those that the run still has."""

    name = "watchpoint_hits"
    kinds = ("watchpoint",)
    version = 1

    groups: dict[str, Group] = field(default_factory=dict)

    def update(self, step: Step[None, Suspect, Finding]) -> None:
        for check in step.checks:
            if not check.result:
                continue
            group = self.groups.setdefault(check.group, Group())
            if check.result.failure and not group.failure:
                rank = "" if check.rank == ALL_RANKS else f"rank {check.rank}, "
                group.failure = f"{rank}step {check.step}", check.result.failure
            for name, counts in check.result.counts.items():
                total = group.totals.setdefault(name, Total())
                _add(total, check, counts)
                # Only its rows say which ranks a check across ranks has hit.
                if counts.hits and (total.first is None or check.rank == ALL_RANKS):
                    covered = [rank.reference for rank in step.ranks if check.rank in (ALL_RANKS, rank.rank)]
                    hit = step.explain(Suspect(check, name, covered))
                    total.first = total.first or hit
                    total.ranks = sorted({*total.ranks, *hit.evidence["spread"]["ranks"]})

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> Finding:
        import pyarrow.compute as pc  # slow to import, and most runs have no hit

        table = reader.hits(suspect.check)
        table = table.filter(pc.and_(pc.equal(table["watchpoint"], suspect.watchpoint), table["code"].is_null()))
        hit = table.slice(0, 1).to_pylist()[0]
        entry = next(entry for entry in suspect.ranks if entry.rank == hit["rank"])
        dataflow = reader.graphs(entry).get(hit["graph"])
        node = dataflow.graph.locate(hit["node"], hit["occurrence"])[0] if dataflow else None
        source = source_of(dataflow.graph.stacks[node]) if dataflow and node is not None else None
        tensor = "" if (hit["side"], hit["slot"]) == ("output", 0) else f" {hit['side']} {hit['slot']}"
        found = _comparison(hit["condition"], hit["parameter"], hit["threshold"], hit["actual"])
        summary = f"Watchpoint {suspect.watchpoint!r} hit{tensor}: {found}"
        if hit["previous_step"] is not None:
            summary += f", against step {hit['previous_step']}"
        evidence = Evidence(**{name: _in_json(hit[name]) for name in Evidence.__slots__})
        finding = finding_of("watchpoint", hit["severity"], hit["rank"], hit["step"], hit, source, summary, evidence)
        return with_spread(finding, ranks=table["rank"].unique().to_pylist())

    def totals(self, watchpoints: list[Watched]) -> dict[str, Total]:
        """By name, for those that have been checked at all."""
        checked = (watched for watched in watchpoints if watched.group in self.groups)
        return {watched.name: self.groups[watched.group].totals.get(watched.name, Total()) for watched in checked}

    def first_hits(self, watchpoints: list[Watched]) -> list[Finding]:
        hits = [
            with_spread(total.first, hits=total.counts.hits, ranks=sorted(total.ranks), last_step=total.last_step)
            for total in self.totals(watchpoints).values()
            if total.first
        ]
        return sorted(hits, key=lambda hit: (hit.step, hit.evidence["order"], hit.rank))

    def problems(self, watchpoints: list[Watched]) -> dict[str, Problem]:
        """By name."""
        problems, totals = {}, self.totals(watchpoints)
        for name, group in ((one.name, self.groups[one.group]) for one in watchpoints if one.name in totals):
            if group.failure:
                problems[name] = Problem(
                    group.failure[0], f"was not checked for watchpoint {name!r}: {group.failure[1]}"
                )
            elif lost := totals[name].lost:
                problems[name] = Problem(lost[0], f"is needed by watchpoint {name!r}, and {lost[1]}")
        return problems

    def doubts(self, watchpoints: list[Watched]) -> list[str]:
        sentences, totals = [], self.totals(watchpoints)
        for watched in (one for one in watchpoints if one.selects and one.name in totals):  # the others are optional
            name, counts = watched.name, totals[watched.name].counts
            if not counts.selected:
                sentences.append(f"Watchpoint {name!r} selects no tensor. It asks for {watched.selects}.")
            elif counts.selected == counts.unchecked:
                sentences.append(f"Watchpoint {name!r} could not check any tensor: {explain(counts.reasons)}.")
            elif reasons := counts.reasons & ~_EXPECTED:
                sentences.append(f"Watchpoint {name!r} could not check some tensors: {explain(reasons)}.")
        return sentences


def _add(total: Total, check: Check, new: Counts) -> None:
    old = total.counts
    sums = old.selected + new.selected, old.hits + new.hits, old.unchecked + new.unchecked
    total.counts = Counts(*sums, old.reasons | new.reasons)
    if check.result and new.reasons & Reason.NO_VALUES:
        total.lost = total.lost or check.result.lost
    if new.hits:
        total.last_step = check.step
        if check.rank != ALL_RANKS and check.rank not in total.ranks:
            total.ranks.append(check.rank)


def _comparison(condition: str, parameter: str, threshold: float | None, actual: float | None) -> str:
    numbers = actual or 0.0, threshold or 0.0
    # Enough digits to tell the two apart.
    digits = next((each for each in range(6, 18) if len({f"{number:.{each}g}" for number in numbers}) > 1), 6)
    found, limit = (f"{number:.{digits}g}" for number in numbers)
    if condition in _SENTENCES:
        steps, ranks = (f"{found} {noun}{'s' * (actual != 1)}" for noun in ("step", "other rank"))
        return _SENTENCES[condition].format(actual=found, threshold=limit, steps=steps, ranks=ranks)
    statistic, _, operator = parameter.rpartition("_")
    if threshold is None or actual is None:
        return "it holds NaN or Inf" if statistic == "non_finite_count" else parameter.replace("_", " ")
    if operator in _COMPARISONS:
        return f"{statistic} is {found}, {_COMPARISONS[operator]} {limit}"
    return f"{found}, with {parameter} {limit}"


def _in_json(value: Any) -> Any:
    """The store's JSON would turn an infinite ratio into null."""
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
