"""Among a process's modules or cells, find those that make up the model which its optimizers train."""

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple


class Candidate(NamedTuple):
    model: Any
    weights: frozenset[int]
    """These are the identities of the trained weights that it holds."""
    parts: frozenset[int]
    """These are the identities of itself and of all that is inside it."""


def outermost(candidates: Iterable[Candidate], called: Any) -> list[Any]:
    """Return the fewest that hold the weights. What is `called` goes before a wrapper that only holds the same."""

    def merit(candidate: Candidate) -> tuple[int, bool, int]:
        return len(candidate.weights), candidate.model is called, len(candidate.parts)

    chosen, covered = [], set[int]()
    for candidate in sorted(candidates, key=merit, reverse=True):
        if not candidate.weights <= covered:
            chosen.append(candidate.model)
            covered |= candidate.weights
    return chosen


def by_name(models: list[Any]) -> dict[str, Any]:
    """Name each after a variable of the job's that holds it, or else after its class."""
    names: dict[int, str] = {}
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if "-packages" not in frame.f_code.co_filename and not frame.f_globals.get("__name__", "").startswith(
            "dumpline"
        ):
            for name, value in [*frame.f_locals.items(), *frame.f_globals.items()]:
                names.setdefault(id(value), name if name.isidentifier() and name != "self" else "")
    labelled = sorted(
        ((names.get(id(model)) or type(model).__name__, model) for model in models), key=lambda pair: pair[0]
    )
    labels = [label for label, _ in labelled]
    return {label if labels.count(label) == 1 else f"{label}_{at}": model for at, (label, model) in enumerate(labelled)}
