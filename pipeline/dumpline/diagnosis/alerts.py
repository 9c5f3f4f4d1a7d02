"""What watchpoints add to a verdict: a finding at each one's first hit, and word of what could not be checked."""

import json
import math
from dataclasses import dataclass, field, replace

from dumpline.diagnosis.evidence import occurrence_of, source_of
from dumpline.model.verdict import Finding, Problem
from dumpline.query.objects import read_flows, read_hits
from dumpline.results.checks import ALL_RANKS, Check, Counts, Watched
from dumpline.results.records import Catalog, Page
from dumpline.results.snapshot import Snapshot
from dumpline.watchpoints.reasons import Reason, explain

_EXPECTED = Reason.NAN | Reason.INF | Reason.PREVIOUS_NON_FINITE | Reason.NO_PREVIOUS | Reason.SHORT_HISTORY
"""Every run begins with no past, and non-finite values are reported anyway."""
_OVERFLOW = "recommend_tensor_overflow_watchpoint"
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
_EVIDENCE = ("watchpoint", "condition", "parameter", "threshold", "actual", "side", "slot", "previous_step")


@dataclass(slots=True)
class Total:
    """One watchpoint's results so far."""

    counts: Counts = field(default_factory=Counts)
    first: Finding | None = None
    ranks: list[int] = field(default_factory=list)
    last_step: int = 0
    problem: Problem | None = None


@dataclass(slots=True)
class Alerts:
    """The state of a fold over steps in order."""

    totals: dict[str, Total] = field(default_factory=dict)
    firsts: dict[str, Finding] = field(default_factory=dict)
    """The checks' first hits within the last page, by where they were read, so that a replay needn't read them."""

    def fold(self, page: Page, catalog: Catalog, snapshot: Snapshot, known: dict[str, Finding]) -> None:
        self.firsts, members = {}, catalog.members
        for check in (each for _, checks in sorted(page.checks.items()) for each in checks):
            for name in members[check.group] if check.result else ():
                total = self.totals.setdefault(name, Total())
                # Only its rows say which ranks a check across ranks has hit.
                if _add(total, check, name) and (total.first is None or check.rank == ALL_RANKS):
                    where = f"{snapshot.keys.hits(check)}|{name}"
                    hit = self.firsts[where] = known.get(where) or _first_hit(snapshot, page, check, name)
                    total.first = total.first or hit
                    total.ranks = sorted({*total.ranks, *hit.evidence["spread"]["ranks"]})

    def findings(self) -> list[Finding]:
        found = [_with_spread(each.first, each) for _, each in sorted(self.totals.items()) if each.first]
        return sorted(found, key=lambda each: (each.step, each.evidence["order"], each.rank))

    def problems(self) -> dict[str, Problem]:
        """By watchpoint."""
        return {name: each.problem for name, each in sorted(self.totals.items()) if each.problem}

    def caveats(self, watchpoints: list[Watched]) -> list[str]:
        sentences = []
        for each in watchpoints:
            counts = self.totals.get(each.name, Total()).counts
            if not each.selects:  # it is optional
                continue
            if each.name in self.totals and not counts.selected:
                sentences.append(f"Watchpoint {each.name!r} selects no tensor. It asks for {each.selects}.")
            elif 0 < counts.selected == counts.unchecked:
                sentences.append(f"Watchpoint {each.name!r} could not check any tensor: {explain(counts.reasons)}.")
            elif reasons := counts.reasons & ~_EXPECTED:
                sentences.append(f"Watchpoint {each.name!r} could not check some tensors: {explain(reasons)}.")
        return sentences


def joined(diagnosed: list[Finding], hits: list[Finding]) -> list[Finding]:
    """A hit follows the diagnosis's findings of its severity, unless it is a fault at an earlier step than they."""
    if any(each.kind == "non_finite" for each in diagnosed):
        # The diagnosis has told masks from faults, where this warning only points at whichever came first.
        hits = [each for each in hits if (each.evidence["watchpoint"], each.severity) != (_OVERFLOW, "warning")]
    onset = min((each.step for each in diagnosed if each.severity == "fault"), default=0)
    early = [each for each in hits if each.severity == "fault" and each.step < onset]
    rest = diagnosed + [each for each in hits if each not in early]
    return early + sorted(rest, key=lambda each: ("fault", "warning", "note").index(each.severity))


def _add(total: Total, check: Check, name: str) -> bool:
    """Whether the watchpoint hit."""
    assert check.result
    old, new = total.counts, check.result.counts.get(name, Counts())
    sums = old.selected + new.selected, old.hits + new.hits, old.unchecked + new.unchecked
    total.counts = Counts(*sums, old.reasons | new.reasons)
    if check.result.failure and not total.problem:
        place = f"rank {check.rank}, " * (check.rank != ALL_RANKS) + f"step {check.step}"
        total.problem = Problem(place, f"was not checked for watchpoint {name!r}: {check.result.failure}")
    if check.result.lost and new.reasons & Reason.NO_VALUES and not total.problem:
        path, reason = check.result.lost
        total.problem = Problem(path, f"is needed by watchpoint {name!r}, and {reason}")
    if new.hits:
        total.last_step = check.step
        total.ranks += [check.rank] * (check.rank != ALL_RANKS and check.rank not in total.ranks)
    return new.hits > 0


def _first_hit(snapshot: Snapshot, page: Page, check: Check, name: str) -> Finding:
    import pyarrow.compute as pc  # slow to import, and most runs have no hit

    table = read_hits(snapshot.blobs, snapshot.keys, check)
    table = table.filter(pc.and_(pc.equal(table["watchpoint"], name), table["code"].is_null()))
    hit, ranks = table.slice(0, 1).to_pylist()[0], table["rank"].unique().to_pylist()
    flow = read_flows(snapshot.blobs, snapshot.keys, page.steps[check.step][hit["rank"]].graphs).get(hit["graph"])
    node = flow.graph.locate(hit["node"], hit["occurrence"])[0] if flow else None
    source = source_of(flow.graph.stacks[node]) if flow and node is not None else None
    tensor = f" {hit['side']} {hit['slot']}" * ((hit["side"], hit["slot"]) != ("output", 0))
    found = _comparison(hit["condition"], hit["parameter"], hit["threshold"], hit["actual"])
    summary = f"Watchpoint {name!r} hit{tensor}: {found}"
    if hit["previous_step"] is not None:
        summary += f", against step {hit['previous_step']}"
    evidence = {key: _in_json(hit[key]) for key in (*_EVIDENCE, "order")} | {"spread": {"ranks": ranks}}
    evidence |= occurrence_of(hit["occurrence"])
    return Finding("watchpoint", hit["severity"], hit["rank"], hit["step"], hit["node"], source, summary, evidence)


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


def _in_json(value: object) -> object:
    """The store's JSON would turn an infinite ratio into null."""
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _with_spread(first: Finding, total: Total) -> Finding:
    spread = {"hits": total.counts.hits, "ranks": sorted(total.ranks), "last_step": total.last_step}
    return replace(first, evidence=first.evidence | {"spread": spread})
