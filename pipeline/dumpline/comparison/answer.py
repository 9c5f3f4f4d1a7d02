"""The answer about two runs."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

import pyarrow as pa

from dumpline.model.verdict import Problem

Status = Literal["same", "different", "incomplete"]
Kind = Literal["operator", "constant", "input", "structure", "drift"]
Agreement = Literal["identical", "close", "noise", "different", "skipped"]

PAIRS = pa.schema(
    [
        ("rank", pa.int32()),
        ("step", pa.int64()),
        ("order", pa.int64()),
        *((name, pa.string()) for name in ("node", "other_node", "op_type", "side")),
        *((name, pa.int32()) for name in ("slot", "occurrence", "other_occurrence")),
        *((name, pa.string()) for name in ("role", "dtype", "other_dtype")),
        *((name, pa.list_(pa.int64())) for name in ("shape", "other_shape")),
        *((name, pa.string()) for name in ("agreement", "mismatch", "basis")),
        *((name, pa.float64()) for name in ("error", "tolerance", "max_abs_error", "max_rel_error", "cosine")),
    ]
)


@dataclass(frozen=True, slots=True)
class Departure:
    """The place where two runs part. A node is None in the run that lacks it."""

    kind: Kind
    rank: int
    step: int
    node: str | None
    other_node: str | None
    source: str | None
    summary: str
    evidence: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Unmatched:
    """A tensor that only `run` has, first at this rank and step, and `count` times in all."""

    run: str
    rank: int
    step: int
    node: str
    side: str
    slot: int
    occurrence: int
    recomputed: bool
    count: int


@dataclass(frozen=True, slots=True)
class Comparison:
    """Comes from `compare`. `ranks` and `steps` are those that were compared, and `pairs` counts their tensors.

    `growth` has a row for each pair of tensors, in the first run's order of execution, on one rank and for a few
    steps: from where the runs part or, if they don't, where they come nearest to it.
    """

    run: str
    other_run: str
    status: Status
    ranks: list[int]
    steps: list[int]
    pairs: int
    identical: int
    first: Departure | None
    growth: pa.Table = field(repr=False)
    unmatched: list[Unmatched] = field(repr=False)
    problems: list[Problem]
    caveats: list[str]

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return _plain(self) | {
            "first": self.first and _plain(self.first),
            "growth": self.growth.to_pylist(),
            "unmatched": list(map(_plain, self.unmatched)),
            "problems": list(map(_plain, self.problems)),
        }


def _plain(value: Any) -> dict[str, Any]:
    return {each.name: getattr(value, each.name) for each in fields(value)}
