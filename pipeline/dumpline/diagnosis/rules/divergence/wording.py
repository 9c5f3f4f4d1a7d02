"""A divergence as a finding."""

from dataclasses import dataclass

from dumpline.diagnosis.evidence import Statistics, finding_of, statistics_of, with_spread
from dumpline.diagnosis.reader import StepView
from dumpline.diagnosis.rules.divergence.agreement import Agreement, RankRows
from dumpline.graph.step import details_of
from dumpline.model.spans import describe, to_spans
from dumpline.model.verdict import Finding


@dataclass(frozen=True, slots=True)
class Evidence:
    side: str
    slot: int
    odd_ranks: list[int]
    other_ranks: list[int]
    tensor: Statistics
    other: Statistics
    synchronised: bool | None
    producer: str | None
    last_equal_step: int | None
    also: list[str] | None = None
    certain: bool | None = None


@dataclass(frozen=True, slots=True)
class Difference:
    tensor: str
    odd: list[int]
    rest: list[int]
    past: str
    """A clause on why it should be equal."""
    last_equal_step: int | None = None
    also: list[str] | None = None
    certain: bool = True


def synchronisation(view: StepView) -> dict[str, bool | None]:
    """For each weight, whether its gradient was reduced across ranks, where the dump says."""
    rows = zip(view.rows.dicts, view.rows.facts, strict=True)
    return {facts.weight: details_of(row).get("synchronised") for row, facts in rows if facts.final_gradient}


def finding_for(difference: Difference, agreement: Agreement, rank_rows: RankRows) -> Finding:
    odd, rest = difference.odd, difference.rest
    row, other, view = (
        rank_rows.row(odd[0], difference.tensor),
        rank_rows.row(rest[0], difference.tensor),
        rank_rows.view(odd[0]),
    )
    assert row
    call, what, producer = view.graph.call_of(row), row["node"], None
    if not call.facts.is_tensor:
        what = f"{row['side'].capitalize()} {row['slot']} of {row['op_type']}"
        given = call.arguments.get((row["slot"], 0)) if row["side"] == "input" and call.wired else None
        if given and given.value.call:
            producer = given.value.name
            what += f" ({producer.rpartition('/')[2]})"
    synchronised = synchronisation(view)
    sides = f"{describe('rank', to_spans(odd))} from {describe('rank', to_spans(rest))}"
    summary = f"{what} differs on {sides}; {difference.past}{_remark(difference, row['node'], synchronised, agreement)}"
    evidence = Evidence(
        *(row["side"], row["slot"], odd, rest, statistics_of(row), statistics_of(other), synchronised.get(row["node"])),
        *(producer, difference.last_equal_step, difference.also, None if difference.certain else False),
    )
    finding = finding_of("divergence", "fault", odd[0], view.step, row, view.source(row), summary, evidence)
    return with_spread(finding, tensors=agreement.differing)


def _remark(difference: Difference, node: str, synchronised: dict[str, bool | None], agreement: Agreement) -> str:
    if set(synchronised.values()) == {False}:
        return ". No gradient was synchronised. Call the model through its DDP wrapper, and outside no_sync"
    if synchronised.get(node) is False:
        return ". Its gradient was left out of the synchronisation"
    remark, ranks = "", (*difference.rest, *difference.odd)
    gradients = [
        row for row in agreement.rows.values() if agreement.facts(row).weight == node and row["role"] == "gradient"
    ]
    reduced = [row for row in gradients if agreement.facts(row).kind == "collective"]
    if reduced and agreement.is_equal(reduced[-1], ranks) and not agreement.is_equal(gradients[-1], ranks):
        remark = ". Its gradient was equal once it was reduced, and then changed. Do only some ranks clip it?"
    has_majority = len(difference.rest) > len(difference.odd)
    return remark if has_majority else f"{remark or '.'} With no majority, either side may be the wrong one"
