"""A tensor's type and non-finite values, in the words that every face uses."""

from collections.abc import Mapping, Sequence
from typing import Any

_KINDS = (("nan", "NaN"), ("pos_inf", "+Inf"), ("neg_inf", "-Inf"))


def type_of(dtype: str | None, shape: Sequence[int] | None) -> str:
    return f"{dtype}[{','.join(map(str, shape or ()))}]" if dtype else "not dumped"


def non_finite_of(row: Mapping[str, Any]) -> str:
    """A source that gives no counts may still show which kinds are there."""
    return ", ".join(
        f"{count:,} {word}" if (count := row[f"{kind}_count"]) else word
        for kind, word in _KINDS
        if row[f"{kind}_count"] or row.get(f"has_{kind}")
    )
