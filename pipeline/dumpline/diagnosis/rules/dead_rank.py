"""A rank whose heartbeat has stopped."""

from dataclasses import dataclass

from dumpline.diagnosis.rule import Candidate, Rule
from dumpline.diagnosis.stall import stall_of
from dumpline.diagnosis.stall_wording import Waiting, capitalized, ranks_of, stall_finding, waiting_of, waits_text
from dumpline.model.halts import Halts
from dumpline.model.observations import MAX_NAMES


@dataclass(frozen=True, slots=True)
class Evidence:
    dead: list[int]
    phase: str | None
    waiting: list[Waiting]


@dataclass
class DeadRank(Rule[None, None, None]):
    """A rank's heartbeat stops with no exception, while the others go on, wait for it, or fail after it. This is a
    fault.

    **Why it matters.** It was killed, most often for want of memory, or it crashed in native code, or its host has
    gone. It leaves no traceback, and the others' timeouts point at themselves.

    **Stays silent** when all or most ranks end at once, as when a scheduler ends the job. That run is `incomplete`.

    **Try** that host's kernel log, for the out-of-memory killer or a device's error, and the launcher's exit code for
    the rank.

    **Evidence.** `dead` lists the ranks, and `phase` is where in its step the first was. `waiting` is as for a hang.
    """

    name = "dead_rank"
    kinds = ("dead_rank",)
    version = 1

    @staticmethod
    def judge(halts: Halts) -> list[Candidate]:
        if not (stall := stall_of(halts)) or stall.kind != "dead_rank":
            return []
        halt, waiting, dead = halts[stall.ranks[0]], waiting_of(stall, halts), sorted(stall.ranks)
        summary = f"{capitalized(ranks_of(dead))} "
        summary += f"died {halt.place}, with no exception" if halt else "gave no more sign of life"
        summary += f". {capitalized(waits_text(waiting))}" if waiting else ""
        summary += ". Look in that host's kernel log for a kill or a device's error"
        step = halt.step if halt else stall.waits[0].call.step
        evidence = Evidence(dead, halt.phase if halt else None, waiting[:MAX_NAMES])
        return [Candidate(stall_finding(stall, halts, step, halt.source if halt else None, summary, evidence))]
