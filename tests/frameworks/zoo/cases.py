"""A case of the fault zoo: a program, and the answer that its dump must get. Each `*_cases.py` here has `CASES`."""

import importlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

RECORDED = ("module", "operator")
"""The Recorder's levels."""
PROBED = ("L0", "L1", "mix")
"""msprobe's. The optimizer runs while it dumps, except at `mix`."""
NOT_RUN_AGAIN = re.compile(r"mesh|accumulated|F14-backward")
"""These programs are sharded, or their scaler skips the step at fault. Below the operator level they name a module."""


@dataclass(frozen=True)
class Answer:
    """With a `kind`, there must be one finding above a note, and the other fields describe it."""

    status: str
    kind: str = ""
    rank: int | None = None
    step: int | None = None
    node: str = ""
    """A pattern found in the node's name, in any letter case."""
    module: str = ""
    """In its place, where only modules are recorded."""
    code: str = ""
    """Text on the source line, where operators are recorded."""
    words: str = ""
    """A pattern found in the summary, where operators are recorded. With no `kind`, in a note or a problem."""
    evidence: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    row: str
    name: str
    program: Callable
    """It takes a `jobs.Job`."""
    answer: Answer
    ranks: int = 1
    ways: tuple[str, ...] = RECORDED + PROBED
    unlike: dict[str, dict] = field(default_factory=dict)
    """The answer's fields that differ for some ways of dumping, whose names are joined by spaces."""
    damage: Callable[[Path], None] | None = None
    """What befalls the dump once the job has ended."""

    @property
    def id(self):
        return f"{self.row}-{self.name}"

    def folder(self, root, way):
        return Path(root, way, self.id)

    def answer_for(self, root, way):
        """What the program noted as it ran overrides the rest."""
        answer = self.answer
        is_exact = answer.kind == "non_finite" and not NOT_RUN_AGAIN.search(self.id)
        like = way if way not in ("light", "module") else "operator" if is_exact else "module"
        for ways, changes in self.unlike.items():
            answer = replace(answer, **changes) if like in ways.split() else answer
        noted = Path(f"{self.folder(root, way)}-truth")
        answer = replace(answer, **json.loads(noted.read_text())) if noted.exists() else answer
        if like in ("module", "L0") and answer.kind:
            return replace(
                answer, node=answer.module or answer.node, code="", words="" if answer.module else answer.words
            )
        return answer


def all_cases():
    files = sorted(Path(__file__).parent.glob("*_cases.py"))
    modules = [importlib.import_module(f"tests.frameworks.zoo.{each.stem}") for each in files]
    return {case.id: case for module in modules for case in module.CASES}


def mistake(answer, verdict):
    """How a verdict differs from the answer. Empty if it is right."""
    serious = [each for each in verdict.findings if each.severity != "note"]
    if verdict.status != answer.status or len(serious) != bool(answer.kind):
        return f"{verdict.status}, with {[(each.step, each.node, each.summary) for each in serious]} {verdict.problems}"
    if not serious:
        said = [*(each.summary for each in verdict.findings), *(each.reason for each in verdict.problems)]
        return "" if re.search(answer.words, "\n".join(said)) else f"nothing says {answer.words!r}: {said}"
    [found] = serious
    checks = {
        "place in the list": found is verdict.findings[0],
        "kind": found.kind == answer.kind,
        "rank": answer.rank in (None, found.rank),
        "step": answer.step in (None, found.step),
        "node": re.search(answer.node, found.node, re.IGNORECASE),
        "module": "within" not in found.evidence or re.search(answer.module, found.evidence["within"], re.IGNORECASE),
        "source": answer.code in code_at(found.source),
        "summary": re.search(answer.words, found.summary),
        "evidence": answer.evidence.items() <= found.evidence.items(),
    }
    wrong = ", ".join(name for name, right in checks.items() if not right)
    return wrong and f"wrong {wrong}: {found.rank, found.step, found.node, code_at(found.source), found.summary}"


def code_at(source):
    file, _, line = (source or "").rpartition(":")
    return Path(file).read_text().splitlines()[int(line) - 1].strip() if file else ""
