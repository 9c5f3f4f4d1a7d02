"""A run's status, a finding's spread, and a tensor's type and non-finite values, in the words that every face uses."""

from collections.abc import Mapping, Sequence
from typing import Any

from dumpline.model.spans import describe, to_spans

_KINDS = (("nan", "NaN"), ("pos_inf", "+Inf"), ("neg_inf", "-Inf"))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def describe_status(status: str, faults: int, warnings: int) -> str:
    """The status with its counts, such as "no fault, 2 warnings". Only a run with no warning is called healthy."""
    if faults <= 1 and not warnings:
        return status
    lead = counted(faults, "fault") if faults else "no fault" if status == "healthy" else status
    return f"{lead}, {counted(warnings, 'warning')}" if warnings else lead


def describe_spread(spread: Mapping[str, Any] | None) -> str:
    if spread and "hits" in spread:
        reached = counted(spread["hits"], "hit")
    elif spread and "operators" in spread:
        noun = "operator" if spread["operators"] else "tensor"
        reached = f"{counted(spread[f'{noun}s'], noun)} and {counted(spread['weights'], 'weight')} in that step"
    else:
        return ""
    return f"{reached}; seen on {describe('rank', to_spans(spread['ranks']))} up to step {spread['last_step']}"


def type_of(dtype: str | None, shape: Sequence[int] | None) -> str:
    return f"{dtype}[{','.join(map(str, shape or ()))}]" if dtype else "not dumped"


def non_finite_of(row: Mapping[str, Any]) -> str:
    """A source that gives no counts may still show which kinds are there."""
    return ", ".join(
        f"{count:,} {word}" if (count := row[f"{kind}_count"]) else word
        for kind, word in _KINDS
        if row[f"{kind}_count"] or row.get(f"has_{kind}")
    )
