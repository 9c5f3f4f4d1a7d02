"""How a stall is told: ranks that are at the same place make one line."""

import posixpath
from dataclasses import dataclass

from dumpline.diagnosis.evidence import to_json, with_spread
from dumpline.diagnosis.stall import Stall
from dumpline.diagnosis.waits import Wait
from dumpline.model.halts import Entered, Halts
from dumpline.model.phrases import counted
from dumpline.model.spans import describe, to_spans
from dumpline.model.verdict import Finding

MAX_LINES = 4


@dataclass(frozen=True, slots=True)
class Waiting:
    ranks: list[int]
    op: str
    group: str
    seq: int
    source: str | None
    seconds: float | None
    waits_for: list[int]


def waiting_of(stall: Stall, halts: Halts) -> list[Waiting]:
    groups: dict[tuple[object, ...], list[Wait]] = {}
    for wait in stall.waits:
        groups.setdefault((wait.call.op, wait.call.group, wait.call.seq, wait.call.source, wait.missing), []).append(
            wait
        )
    return [
        lines_of([wait.rank for wait in waits], waits[0].call, halts, sorted(waits[0].missing))
        for waits in groups.values()
    ]


def lines_of(ranks: list[int], call: Entered, halts: Halts, missing: list[int]) -> Waiting:
    seconds = max((halt.still for rank in ranks if (halt := halts[rank])), default=0.0)
    return Waiting(sorted(ranks), call.op, call.group, call.seq, call.source, round(seconds, 1) or None, missing)


def ranks_of(ranks: list[int]) -> str:
    return f"ranks {ranks[0]} and {ranks[1]}" if len(ranks) == 2 else describe("rank", to_spans(ranks))


def at(source: str | None) -> str:
    return f" at {posixpath.basename(source)}" if source else ""


def waits_text(waiting: list[Waiting], first: int = 0) -> str:
    """From that line on. The first line of all is followed by words on those that it waits for."""
    sentences = []
    for number, line in list(enumerate(waiting))[first:MAX_LINES]:
        has, seconds = (
            "have" if len(line.ranks) > 1 else "has",
            f" {line.seconds:,.0f} s" if (line.seconds or 0) >= 1 else "",
        )
        text = f"{ranks_of(line.ranks)} {has} waited{seconds} in {line.op} {line.seq}{at(line.source)}"
        sentences.append(f"{text}, for {ranks_of(line.waits_for)}" if number else text)
    if more := sum(len(line.ranks) for line in waiting[MAX_LINES:]):
        sentences.append(f"{counted(more, 'other rank')} wait elsewhere")
    return "; ".join(sentences)


def capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def stall_finding(
    stall: Stall, halts: Halts, step: int | None, source: str | None, summary: str, evidence: object
) -> Finding:
    """A flight recorder's dump has no step, and gets 0."""
    rank = stall.ranks[0] if stall.ranks else min(halts)
    found = Finding(stall.kind, "fault", rank, step or 0, "loop", source, summary, to_json(evidence))
    stopped = sorted(rank for rank, halt in halts.items() if rank in stall.ranks or (halt and halt.state != "closed"))
    return with_spread(found, ranks=stopped, last_step=step or 0)
