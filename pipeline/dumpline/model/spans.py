"""Sets of ranks or steps as sorted inclusive spans, which stay small at a million steps."""

from collections.abc import Iterable

Spans = list[tuple[int, int]]


def extend(spans: Spans, number: int) -> None:
    """Add a number that is not below any already there."""
    if spans and number <= spans[-1][1] + 1:
        spans[-1] = (spans[-1][0], number)
    else:
        spans.append((number, number))


def to_spans(numbers: Iterable[int]) -> Spans:
    spans: Spans = []
    for number in sorted(numbers):
        extend(spans, number)
    return spans


def to_numbers(spans: Spans) -> list[int]:
    return [number for first, last in spans for number in range(first, last + 1)]


def describe(noun: str, spans: Spans) -> str:
    """For example `rank 3` or `steps 0-4, 7`."""
    words = [str(first) if first == last else f"{first}-{last}" for first, last in spans]
    if len(words) > 8:
        words[6:-1] = ["..."]
    single = len(spans) == 1 and spans[0][0] == spans[0][1]
    return f"{noun}{'' if single else 's'} {', '.join(words)}"
