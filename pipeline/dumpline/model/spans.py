"""Sets of ranks or steps as sorted inclusive spans, which stay small at a million steps."""

import bisect
from collections.abc import Iterable

Spans = list[tuple[int, int]]
NEVER = 2**63 - 1
"""A step that no job reaches."""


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


def holds(spans: Spans, number: int) -> bool:
    at = bisect.bisect_right(spans, (number, NEVER))
    return at > 0 and number <= spans[at - 1][1]


def size_of(spans: Spans) -> int:
    return sum(last - first + 1 for first, last in spans)


def united(spans: Iterable[tuple[int, int]]) -> Spans:
    """Of spans that may overlap, or be empty."""
    joined: Spans = []
    for first, last in sorted(span for span in spans if span[0] <= span[1]):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = (joined[-1][0], max(last, joined[-1][1]))
        else:
            joined.append((first, last))
    return joined


def without(spans: Spans, taken: Spans) -> Spans:
    left: Spans = []
    waiting = sorted(taken, reverse=True)
    for first, last in sorted(spans):
        while waiting and waiting[-1][0] <= last:
            start, stop = waiting[-1]
            left += [(first, start - 1)] * (first < start)
            first = max(first, stop + 1)
            if stop > last:
                break
            waiting.pop()
        left += [(first, last)] * (first <= last)
    return left


def describe(noun: str, spans: Spans) -> str:
    """For example `rank 3` or `steps 0-4, 7`."""
    words = [str(first) if first == last else f"{first}-{last}" for first, last in spans]
    if len(words) > 8:
        words[6:-1] = ["..."]
    single = len(spans) == 1 and spans[0][0] == spans[0][1]
    return f"{noun}{'' if single else 's'} {', '.join(words)}"
