"""Which ranks each step has, in pairs of spans that stay few while the same ranks keep coming."""

from collections.abc import Iterable

from dumpline.model.spans import Spans, to_numbers, united
from dumpline.results.records import Coverage


def coverage_of(pairs: Iterable[tuple[Spans, Spans]]) -> Coverage:
    """Of pairs of ranks and steps, none of which has another's step."""
    steps: dict[tuple[tuple[int, int], ...], Spans] = {}
    for ranks, own in pairs:
        steps.setdefault(tuple(ranks), []).extend(own)
    return sorted(((list(ranks), united(own)) for ranks, own in steps.items() if ranks), key=lambda pair: pair[1])


def from_steps(ranks: dict[int, Spans]) -> Coverage:
    return coverage_of((own, [(step, step)]) for step, own in ranks.items())


def by_step(coverage: Coverage) -> dict[int, Spans]:
    return {step: ranks for ranks, steps in coverage for step in to_numbers(steps)}
