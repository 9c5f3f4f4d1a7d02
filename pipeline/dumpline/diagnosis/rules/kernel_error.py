"""Operators that failed on the device."""

from dataclasses import dataclass

from dumpline.diagnosis.evidence import MAX_NAMES, Statistics, source_in, statistics_of, to_json, with_spread
from dumpline.diagnosis.reader import Reader
from dumpline.diagnosis.rule import Candidate, Rule, Step
from dumpline.model.rows import Row
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep

_ADVICE = "Check its inputs, above all the range of any indices. The job's log has the device's own message"
_MAX_TOLD_INPUTS = 3


@dataclass(frozen=True, slots=True)
class Suspect:
    step: RankStep
    nodes: list[str]


@dataclass(frozen=True, slots=True)
class Evidence:
    operator: str
    advice: str
    arguments: list[Statistics]
    also: list[str] | None = None


@dataclass
class KernelError(Rule[None, Suspect, Finding]):
    """An operator failed on the device, and the dump holds the inputs that it was given. This is a fault.

    **Why it matters.** The job ends there. Kernels run asynchronously, so its traceback often shows a later line.

    **Stays silent** unless the dump was made to catch such failures, as with MindSpore's `op_debug_mode` 4 on Ascend.

    **Try** to check the inputs. An index that is out of range is a common cause.

    **Evidence.** `arguments` has each input's statistics, and `also` lists the step's other failed operators.
    """

    name = "kernel_error"
    kinds = ("kernel_error",)
    version = 1
    absorbs = ("divergence",)

    first: Finding | None = None

    def update(self, step: Step[None, Suspect, Finding]) -> None:
        for rank in step.ranks:
            if nodes := [node for summary in rank.entry.summaries for node in summary.failed]:
                first = self.first or step.explain(Suspect(rank.reference, list(dict.fromkeys(nodes))))
                ranks = sorted({rank.rank, *first.evidence.get("spread", {}).get("ranks", ())})
                self.first = with_spread(first, ranks=ranks, last_step=step.number)

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> Finding:
        entry, (node, *others) = suspect.step, suspect.nodes
        rows = [row for row in reader.step(entry).rows.dicts if row["node"] == node] if entry.parts else []
        inputs = [row for row in rows if row["side"] == "input"][:MAX_NAMES]
        source = source_in(reader.graphs(entry), node)
        summary = f"{rows[0]['op_type'] if rows else node} failed on the device"
        summary += "".join(f"; {_described(row)}" for row in inputs[:_MAX_TOLD_INPUTS])
        shown = [{"slot": row["slot"], "role": row["role"]} | statistics_of(row) for row in inputs]
        evidence = to_json(Evidence(node, _ADVICE, shown, others[:MAX_NAMES] or None))
        return Finding("kernel_error", "fault", entry.rank, entry.step, node, source, summary, evidence)

    def findings(self) -> list[Candidate]:
        return [Candidate(self.first)] if self.first else []


def _described(row: Row) -> str:
    reach = "" if row["min"] is None or row["max"] is None else f", from {row['min']:g} to {row['max']:g}"
    return f"input {row['slot']} is {row['dtype']}{row['shape']}{reach}"
