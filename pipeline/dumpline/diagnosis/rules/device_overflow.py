"""Overflows that the device itself recorded."""

from dataclasses import dataclass

from dumpline.diagnosis.evidence import MAX_NAMES, Statistics, source_in, statistics_of, to_json, with_spread
from dumpline.diagnosis.reader import Reader
from dumpline.diagnosis.rule import Candidate, Rule, Step
from dumpline.model.rows import extreme_of
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep

_ADVICE = "Keep this part in float32. If it is a gradient and a loss scaler skipped the step, no harm was done"
_NO_VALUES = "Dump this step again with statistics, to see what the operator read and made"


@dataclass(frozen=True, slots=True)
class Suspect:
    step: RankStep
    nodes: list[str]


@dataclass(frozen=True, slots=True)
class Evidence:
    origin: str
    certain: bool
    operator: str
    advice: str
    tensor: Statistics | None = None
    occurrence: int | None = None
    also: list[str] | None = None


@dataclass
class DeviceOverflow(Rule[None, Suspect, Finding]):
    """An Ascend device recorded an overflow in an operator, in a record of its own or in the flag that msprobe's task
    `nan_check` reads.

    **Why it matters.** Ascend can saturate in place of writing Inf, so no tensor shows that the result is wrong.

    **Stays silent** if a tensor shows NaN or Inf at that step or before, which is then the finding.

    **Try** float32 for that part. If it is a gradient and a loss scaler skipped the step, no harm was done.

    **Evidence.** `origin` is `device`, `tensor` is the operator's largest output, and `also` lists the others.
    """

    name = "device_overflow"
    kinds = ("non_finite",)
    version = 2
    absorbs = ("divergence",)

    first: Finding | None = None

    def update(self, step: Step[None, Suspect, Finding]) -> None:
        for rank in step.ranks:
            if nodes := [node for summary in rank.entry.summaries for node in summary.overflows or ()]:
                first = self.first or step.explain(Suspect(rank.reference, list(dict.fromkeys(nodes))))
                ranks = sorted({rank.rank, *first.evidence.get("spread", {}).get("ranks", ())})
                self.first = with_spread(first, ranks=ranks, last_step=step.number)

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> Finding:
        entry, named = suspect.step, set(suspect.nodes)
        view = reader.step(entry) if entry.parts else None
        rows = [row for row in view.rows.dicts if row["node"] in named] if view else []
        node = rows[0]["node"] if rows else suspect.nodes[0]
        source = source_in(reader.graphs(entry), node)
        summary = f"The device recorded an overflow in {rows[0]['op_type'] if rows else node}"
        outputs = [row for row in rows if (row["node"], row["side"]) == (node, "output") and row["max"] is not None]
        tensor, occurrence = None, None
        if largest := max(outputs, key=lambda row: abs(extreme_of(row)), default=None):
            summary += f"; its {largest['dtype']} output reaches {extreme_of(largest):g}"
            tensor = {"node": node, "slot": largest["slot"], "role": largest["role"]} | statistics_of(largest)
            occurrence = largest["occurrence"] or None
        others = [other for other in suspect.nodes if other != node][:MAX_NAMES]
        advice = _NO_VALUES if rows and all(row["max"] is None for row in rows) else _ADVICE
        evidence = Evidence("device", True, node, advice, tensor, occurrence, others or None)
        return Finding("non_finite", "fault", entry.rank, entry.step, node, source, summary, to_json(evidence))

    def findings(self) -> list[Candidate]:
        return [Candidate(self.first)] if self.first else []
