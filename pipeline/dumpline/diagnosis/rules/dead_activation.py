"""A ReLU that lets nothing through."""

import zlib
from dataclasses import dataclass, field, replace

import numpy as np

from dumpline.diagnosis.evidence import MAX_NAMES, Statistics, finding_of, statistics_of, with_spread
from dumpline.diagnosis.reader import Reader, StepView
from dumpline.diagnosis.rows import Flags, Rows
from dumpline.diagnosis.rule import Candidate, RankSummary, Rule, Step
from dumpline.diagnosis.streaks import Streak, Streaks
from dumpline.model.phrases import counted
from dumpline.model.rows import Row, is_zero
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep

DEAD_STEPS = 3
MAX_SIGNS = 12
"""Of one part."""

_Zeros = list[tuple[int, int | None]]
"""The row of each all-zero activation, with that of the negative values that were probably its input."""


@dataclass(frozen=True, slots=True)
class Suspect:
    step: RankStep
    sign: int
    since: int
    was_alive: bool


@dataclass(frozen=True, slots=True)
class Evidence:
    tensor: Statistics
    before: Statistics | None
    weights: list[str]
    certain: bool | None = None


@dataclass
class DeadActivation(Rule[list[int], Suspect, Finding | None]):
    """A ReLU, or an activation like it, has given only zeros for 3 steps and keeps a weight from learning.

    **Why it matters.** No gradient passes through it, so it cannot recover, and the layers before it stop learning.

    **Stays silent** for a hinge or a penalty that is satisfied, and for a layer of which only some units are dead. The
    watchpoint `activation_range` finds the second.

    **Try** a lower learning rate or a warm-up, and look at the bias before it.

    **Evidence.** `before` has the negative values that it read, and `weights` those that it starves. `certain` is false
    if only a name says that it is a ReLU.
    """

    name = "dead_activation"
    kinds = ("dead",)
    version = 1
    needs = ("activations",)
    absorbs = ("vanishing_gradients", "gradient_underflow", "frozen_weight")

    streaks: Streaks = field(default_factory=Streaks)

    @staticmethod
    def summarize(rows: Rows) -> list[int] | None:
        signs = (_sign(rows.table["key"][at].as_py()) for at, _ in _zeros(rows)[: 8 * MAX_SIGNS])
        return list(dict.fromkeys(signs))[:MAX_SIGNS] or None

    def update(self, step: Step[list[int], Suspect, Finding | None]) -> None:
        def explain(sign: int, rank: RankSummary[list[int]], streak: Streak) -> Finding | None:
            return step.explain(Suspect(rank.reference, sign, streak.since, streak.is_new))

        signs = {rank.rank: [sign for part in rank.summaries for sign in part] for rank in step.ranks}
        self.streaks.update(step.ranks, signs, DEAD_STEPS, explain)

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> Finding | None:
        view = reader.step(suspect.step)
        rows, zeros = view.rows.dicts, _zeros(view.rows)
        found = next(((at, before) for at, before in zeros if _sign(rows[at]["key"]) == suspect.sign), None)
        if found is None or not _is_dead(view, *found, zeros, suspect.was_alive):
            return None
        row, facts, before = rows[found[0]], view.rows.facts[found[0]], None if found[1] is None else rows[found[1]]
        verb = "gives" if row["side"] == "output" else "reads"
        summary = f"{row['op_type'] or row['node']} {verb} only zeros, and has since step {suspect.since}"
        if before:
            summary += f"; the values before it are all negative, at most {before['max']:.3g}"
        weights = [name for name, gradient in view.gradients.items() if is_zero(gradient)]
        evidence = Evidence(
            statistics_of(row),
            {"node": before["node"]} | statistics_of(before) if before else None,
            weights[:MAX_NAMES],
            certain=False if facts.guessed and not before else None,
        )
        finding = finding_of("dead", "warning", view.rank, suspect.since, row, view.source(row), summary, evidence)
        return with_spread(finding, weights=len(weights))

    def findings(self) -> list[Candidate]:
        return [Candidate(_with_weights(found.finding, [], 0)) for found in self.streaks.findings()]

    @staticmethod
    def absorb(cause: Finding, effect: Finding) -> Finding | None:
        if "weights" not in effect.evidence:
            return Rule.absorb(cause, effect)
        gradient = effect.evidence["gradient"]
        # A weight's last change can come a step before the zeros are first seen.
        if effect.step < cause.step - 1 or (gradient and not is_zero(gradient)):
            return None
        return _with_weights(cause, effect.evidence["weights"], effect.evidence["spread"]["weights"])


def _sign(key: str) -> int:
    return zlib.crc32(key.encode())


def _relus(rows: Rows) -> Flags:
    return rows.having("relu") & rows.equals("side", "output")


def _files(rows: Rows) -> Flags:
    return rows.where(lambda facts: facts.kind == "file")


def _fills(rows: Rows) -> Flags:
    return rows.having("fills", "constant")


def _zeros(rows: Rows) -> _Zeros:
    """Activations that are all zero as a ReLU leaves them."""
    at = rows.activations
    zero = rows.largest[at] == 0
    if not zero.any():
        return []
    low, high, count = (rows.numbers(column) for column in ("min", "max", "count"))
    relus, files, fills = (rows.per_layout(flags)[at] for flags in (_relus, _files, _fills))
    before = at[np.maximum.accumulate(np.where(zero, 0, np.arange(len(at))))]
    # A functional ReLU has no record among modules, but it leaves zeros straight after negative values.
    follows = (count[before] == count[at]) & (high[before] < 0) & (low[before] < high[before]) & ~files
    follows[1:] &= ~zero[:-1] | relus[1:]
    chosen = zero & (count[at] > 1) & (relus | (follows & ~fills) | files)
    return [(int(at[n]), int(before[n]) if follows[n] else None) for n in np.flatnonzero(chosen).tolist()]


def _is_dead(view: StepView, at: int, before: int | None, zeros: _Zeros, was_alive: bool) -> bool:
    rows = view.rows
    if not all(is_zero(other) for other in rows.dicts if _is_same_tensor(other, rows.dicts[at])):
        return False  # it is alive in another micro-batch
    if rows.facts[at].kind == "file":
        return was_alive or bool(rows.per_layout(_relus)[at])
    return not _passes_zeros_on(rows, at, before, zeros) and _starves_a_weight(view)


def _is_same_tensor(one: Row, other: Row) -> bool:
    return all(one[name] == other[name] for name in ("node", "side", "slot"))


def _passes_zeros_on(rows: Rows, at: int, before: int | None, zeros: _Zeros) -> bool:
    if before is None:
        return zeros[0][0] < at

    def look(position: int) -> list[object]:
        return [rows.dicts[position][name] for name in ("count", "min", "max")]

    # A module and the call inside it, or a producer and its reader, show the same zeros.
    same = [other for other, source in zeros if source is not None and look(source) == look(before)]
    relus = [other for other in same if rows.per_layout(_relus)[other]]
    return bool(rows.dicts[(relus or same)[0]]["key"] != rows.dicts[at]["key"])


def _starves_a_weight(view: StepView) -> bool:
    if view.gradients:
        return any(map(is_zero, view.gradients.values()))
    gradients = [view.rows.dicts[at] for at in view.rows.gradients]
    shapes = [row["shape"] for row in view.weights.values()]
    like_weights = [row for row in gradients if row["shape"] in shapes] or gradients
    return not like_weights or any(map(is_zero, like_weights))


def _with_weights(dead: Finding, more: list[str], count: int) -> Finding:
    """Its summary ends with the weights that it starves."""
    known = dead.evidence["weights"]
    summary = dead.summary.removesuffix(_starved(known, dead.evidence["spread"]["weights"]))
    names = list(dict.fromkeys([*known, *more]))
    count = max(len(names), count, dead.evidence["spread"]["weights"])
    told = replace(
        dead, summary=summary + _starved(names, count), evidence=dead.evidence | {"weights": names[:MAX_NAMES]}
    )
    return with_spread(told, weights=count)


def _starved(names: list[str], count: int) -> str:
    if count > 1:
        return f". {names[0]} and {counted(count - 1, 'other weight')} no longer learn"
    return f". {names[0]} no longer learns" if names else ""
