"""What the report says of one finding."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dumpline.model.kinds import STALLS
from dumpline.model.phrases import describe_spread
from dumpline.model.spans import describe, to_spans
from dumpline.model.verdict import Finding
from dumpline.query.source_lines import code_of
from dumpline.results.snapshot import Snapshot

MAX_INPUTS, MAX_NAMES = 8, 8
_TITLES = {"non_finite": "NaN or Inf", "dead": "dead layer", "frozen": "frozen weight", "exploding": "exploding values"}
_NAMES = {"weights": "Weights", "layers": "Layers", "batch": "Kept batch", "also": "Also"}


@dataclass(frozen=True, slots=True)
class Card:
    finding: Finding
    title: str
    node: str | None
    """None where it is about the whole training loop."""
    code: str | None
    facts: list[tuple[str, str]]
    tensors: list[tuple[str, dict[str, Any], str | None]]
    """Each one's title, statistics and origin."""


def card_of(snapshot: Snapshot, finding: Finding, *, in_full: bool) -> Card:
    evidence = finding.evidence
    own = snapshot.of_attempt(abandoned_attempt(finding))
    facts = [(name, text) for name, text in _facts(finding) if text]
    tensors = list(_tensors(finding)) if in_full or evidence.get("other") else []
    node = None if finding.node == "loop" else finding.node
    return Card(
        finding, title_of(finding), node, code_of(own, finding.source, finding.rank, finding.step), facts, tensors
    )


def title_of(finding: Finding) -> str:
    return _TITLES.get(finding.kind, finding.kind.replace("_", " "))


def abandoned_attempt(finding: Finding) -> int | None:
    """The finding's attempt, if the run's history has left its step."""
    attempt: int = finding.evidence["attempt"]
    return attempt if finding.evidence.get("abandoned") else None


def ranks_of(ranks: list[int] | None) -> str:
    return describe("rank", to_spans(ranks)) if ranks else ""


def _facts(finding: Finding) -> Iterator[tuple[str, str | None]]:
    evidence = finding.evidence
    if finding.severity == "note":
        return
    yield "Error", evidence.get("error")
    yield "Lost contact", ranks_of(evidence.get("lost_contact"))
    if finding.kind == "spike":
        back = "did not come back" if evidence["back_at"] is None else f"was back at step {evidence['back_at']}"
        rise = f"from {_figure(evidence['level'])} to {_figure(evidence['peak'])} at step {evidence['peak_step']}"
        yield evidence["of"].capitalize(), f"It rose {rise}, and {back}"
        yield "Cause", evidence["cause"]
    if finding.kind == "straggler":
        yield (
            "Own work",
            f"{_figure(evidence['seconds'])} s a step, against {_figure(evidence['peers'])} s on its peers",
        )
    yield "Weight", evidence.get("weight")
    for key, name in _NAMES.items():
        if isinstance(names := evidence.get(key), list) and names != [evidence.get("weight")]:
            more = f" and {len(names) - MAX_NAMES:,} more" * (len(names) > MAX_NAMES)
            yield name, ", ".join(map(str, names[:MAX_NAMES])) + more
    yield "Spread", describe_spread(evidence.get("spread"))
    yield "What to try", evidence.get("advice")
    if evidence.get("certain") is False:
        stalled = "This is the likeliest cause, but what was recorded leaves room for another."
        yield (
            "Certainty",
            stalled if finding.kind in STALLS else "This is where it first shows. The cause may lie before it.",
        )
    yield "To be sure", evidence.get("to_settle")


def _tensors(finding: Finding) -> Iterator[tuple[str, dict[str, Any], str | None]]:
    evidence = finding.evidence
    tensor, other = evidence.get("tensor"), evidence.get("other")
    if tensor and other:
        yield f"on rank {finding.rank}", tensor, None
        yield f"on rank {evidence['other_ranks'][0]}", other, None
    elif tensor and evidence.get("inputs"):
        yield from ((f"input {each['slot']}", each, each["node"]) for each in evidence["inputs"][:MAX_INPUTS])
        yield f"output {tensor['slot']}", tensor, None
    elif tensor:
        yield "its values", tensor, None


def _figure(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.4g}"
