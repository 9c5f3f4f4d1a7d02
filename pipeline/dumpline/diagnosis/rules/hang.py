"""Ranks that wait in a collective which another never entered, or entered in another way."""

from dataclasses import dataclass
from typing import Any, Literal

from dumpline.diagnosis.rule import Candidate, Rule
from dumpline.diagnosis.stall import Stall, stall_of
from dumpline.diagnosis.stall_wording import (
    Waiting,
    at,
    capitalized,
    lines_of,
    ranks_of,
    stall_finding,
    waiting_of,
    waits_text,
)
from dumpline.diagnosis.waits import Wait
from dumpline.model.halts import Entered, Halt, Halts
from dumpline.model.observations import MAX_NAMES

_WORK = {"computing": "is computing", "compiling": "is compiling", "saving": "is saving or loading", "": "is"}


@dataclass(frozen=True, slots=True)
class Evidence:
    reason: Literal["missing", "late", "mismatch", "all entered"]
    blamed: list[int]
    waiting: list[Waiting]
    stack: list[str]
    certain: bool


@dataclass
class Hang(Rule[None, None, None]):
    """Ranks wait in a collective, a send or a receive that another rank never entered, entered only after their
    timeout, or entered with another operator, size or dtype. Waits are followed across groups to a rank that waits for
    nobody. In a cycle, the rank that is missing from the earliest collective is named. This is a fault, and it is
    withdrawn if the job moves again.

    **Why it matters.** Every rank's log shows the same timeout, ten minutes later, and the one that caused it often
    shows none.

    **Stays silent** within the [patience](stalls.md#patience), and while the rank that the others wait for compiles,
    saves or calls its model. That covers `join` too. Once the others have timed out, it is a hang whatever that rank
    did.

    **Try** to make every rank run the same collectives in the same order, with no condition on its rank or its data. If
    the rank is in its loader, look at its workers and its files.

    **Evidence.** `reason` is `missing`, `late`, `mismatch` or `all entered`. `blamed` lists the ranks, and `stack` is
    the first one's. Each line of `waiting` has `ranks`, the `op`, `group` and `seq` of their call, its `source`, their
    `seconds`, and whom it `waits_for`. `certain` is false if either side could be the odd one. From [flight recorder
    dumps](flight-recorder.md), `step` is 0, and `certain` is also false if the blamed rank has no dump, or the dumps
    leave the wait open.
    """

    name = "hang"
    kinds = ("hang",)
    version = 1
    absorbs = ("divergence",)

    @staticmethod
    def judge(halts: Halts) -> list[Candidate]:
        if not (stall := stall_of(halts)) or stall.kind != "hang":
            return []
        reason: Any = (
            "mismatch" if stall.mismatch else "late" if stall.is_late else "missing" if stall.ranks else "all entered"
        )
        tell = {"mismatch": _of_mismatch, "late": _of_late, "missing": _of_missing, "all entered": _of_all}[reason]
        step, source, text, waiting = tell(stall, halts)
        halt = halts[stall.ranks[0]] if stall.ranks else None
        evidence = Evidence(reason, stall.ranks, waiting[:MAX_NAMES], halt.stack if halt else [], stall.is_certain)
        summary = f"Hang{'' if step is None else f' at step {step}'}: {text}"
        return [Candidate(stall_finding(stall, halts, step, source, summary, evidence))]


_Told = tuple[int | None, str | None, str, list[Waiting]]
"""The step, the line to look at, the words, and the waits."""


def _of_missing(stall: Stall, halts: Halts) -> _Told:
    waiting, first = waiting_of(stall, halts), stall.waits[0].call
    places: dict[str, list[int]] = {}
    for rank in stall.ranks:
        places.setdefault(
            _place(halts[rank], next((wait for wait in stall.waits if wait.rank == rank), None)), []
        ).append(rank)
    never = "never entered it" if first.peer is None else f"never called the {'recv' if first.op == 'send' else 'send'}"
    never = never if halts[stall.ranks[0]] else "left no dump that could be read"
    text = waits_text(waiting[:1])
    for place, ranks in list(places.items())[:3]:
        text += f". {capitalized(ranks_of(ranks))} {never}, and {_plural(place) if ranks[1:] else place}"
    others = [line for line in waiting[1:] if not set(line.ranks) <= set(stall.ranks)]
    text += f". {capitalized(waits_text([waiting[0], *others], 1))}" if others else ""
    halt, is_cycle = halts[stall.ranks[0]], any(wait.rank == stall.ranks[0] for wait in stall.waits)
    return first.step, first.source if is_cycle or not (halt and halt.source) else halt.source, text, waiting


def _of_late(stall: Stall, halts: Halts) -> _Told:
    waiting, call, halt = waiting_of(stall, halts), stall.waits[0].call, halts[stall.ranks[0]]
    assert halt
    text = f"{waits_text(waiting[:1])}. {capitalized(ranks_of(stall.ranks))} entered it only after the timeout"
    text += f", and had stood{at(halt.stood_at)}" if halt.stood_at else ""
    return halt.step, halt.stood_at or call.source, text, waiting


def _place(halt: Halt | None, wait: Wait | None) -> str:
    if wait:
        later = "" if wait.call.step is None else f" of step {wait.call.step}"
        return f"is in {wait.call.op} {wait.call.seq}{later}{at(wait.call.source)}"
    if not halt:
        return "has perhaps died"
    if halt.step is None:
        last = halt.calls[-1] if halt.calls else None
        return f"was last in {last.op} {last.seq}{at(last.source)}" if last else "has no call on record"
    if halt.state == "closed":
        return f"has left the training loop after step {halt.step - 1}"
    return f"{_WORK[halt.work]}{at(halt.source)}, in `{halt.code}`" if halt.source else f"is {halt.place}"


def _plural(place: str) -> str:
    verb, _, rest = place.partition(" ")
    return f"{ {'is': 'are', 'has': 'have', 'was': 'were'}[verb] } {rest}"


def _of_mismatch(stall: Stall, halts: Halts) -> _Told:
    assert stall.mismatch
    (usual, call), (odd, own) = ((sorted(side), side[min(side)]) for side in stall.mismatch[:2])
    text = f"{ranks_of(usual)} entered collective {call.seq} as {_way(call)}, and {ranks_of(odd)} as {_way(own)}"
    steps = [one.step for one in (call, own) if one.step is not None]
    text += f" of step {own.step}" if len(set(steps)) > 1 else ""
    source = call.source if len(set(steps)) > 1 and own.step == max(steps) else own.source
    return min(steps, default=None), source, text, [lines_of(usual, call, halts, odd), lines_of(odd, own, halts, usual)]


def _way(call: Entered) -> str:
    return f"{call.op}{'' if call.count is None else f' of {call.count:,} {call.dtype}'}{at(call.source)}"


def _of_all(stall: Stall, halts: Halts) -> _Told:
    last = [halt.calls[-1] for halt in halts.values() if halt and halt.calls]
    if not last:
        return None, None, "every rank waits for a collective that was not recorded", []
    waiting = [lines_of(list(halts), last[0], halts, [])]
    text = f"{waits_text(waiting)}. No rank is missing from any collective, so suspect the network or a device"
    return last[0].step, last[0].source, text, waiting
