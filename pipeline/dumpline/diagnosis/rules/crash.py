"""The first rank to raise."""

from dataclasses import dataclass

from dumpline.diagnosis.rule import Candidate, Rule
from dumpline.diagnosis.stall import stall_of
from dumpline.diagnosis.stall_wording import at, capitalized, ranks_of, stall_finding
from dumpline.model.halts import Halts


@dataclass(frozen=True, slots=True)
class Evidence:
    error: str
    phase: str
    stack: list[str]
    raised_on: list[int]
    lost_contact: list[int]


@dataclass
class Crash(Rule[None, None, None]):
    """An exception has ended the recorder's block, or the process. The rank that raised earliest in its steps is named,
    with the exception and your line. This is a fault.

    **Why it matters.** The other ranks then fail with timeouts and lost connections, and those fill the logs.

    **Stays silent** for `KeyboardInterrupt`, for `sys.exit`, and for an exception that the job catches inside the
    block.

    **Try** to fix that line. If you end a job by raising, as a pruned trial does, catch it inside the block.

    **Evidence.** `error` is the exception, `phase` the part of the step, and `stack` its frames. `raised_on` lists the
    ranks that raised on their own, and `lost_contact` those that only failed after them.
    """

    name = "crash"
    kinds = ("crash",)
    version = 1

    @staticmethod
    def judge(halts: Halts) -> list[Candidate]:
        if not (stall := stall_of(halts)) or stall.kind != "crash" or not (halt := halts[stall.ranks[0]]):
            return []
        lost = [rank for rank, other in halts.items() if other and other.is_lost_contact and rank not in stall.ranks]
        summary = f"Rank {stall.ranks[0]} raised {halt.place},{at(halt.source)}: {halt.error}".replace(",:", ":", 1)
        summary += f". That is after step {halt.step - 1}'s update" if halt.phase == "loading" and halt.step else ""
        summary += f". So did {ranks_of(sorted(stall.ranks[1:]))}" if stall.ranks[1:] else ""
        summary += f". {capitalized(ranks_of(sorted(lost)))} then lost contact" if lost else ""
        evidence = Evidence(halt.error, halt.phase, halt.stack, sorted(stall.ranks), sorted(lost))
        return [Candidate(stall_finding(stall, halts, halt.step, halt.source, summary, evidence))]
