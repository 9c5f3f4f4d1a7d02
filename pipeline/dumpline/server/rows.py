"""The shapes of tensors' rows."""

from typing import Literal

from dumpline.model.tensors import Role
from dumpline.server.shapes import Float, Shape

Side = Literal["input", "output"]


class Placed(Shape):
    step: int
    order: int
    """The place in a rank's step, from 0."""
    graph: str
    node: str
    op_type: str
    side: Side
    slot: int
    occurrence: int
    role: Role


class Counted(Placed):
    dtype: str
    count: int | None
    nan_count: int | None
    pos_inf_count: int | None
    neg_inf_count: int | None
    zero_count: int | None
    negative_count: int | None


class Bin(Shape):
    low: Float
    high: Float
    count: int


class Tensor(Counted):
    """A statistics row. Statistics cover the finite values, and are null where the dump doesn't give them."""

    rank: int
    shape: list[int] | None
    min: Float | None
    max: Float | None
    mean: Float | None
    abs_mean: Float | None
    std: Float | None
    l2: Float | None
    has_nan: bool | None
    has_pos_inf: bool | None
    has_neg_inf: bool | None
    fingerprint: str | None
    histogram: list[Bin] | None
    path: str | None
    details: str | None
    """A JSON object, as text."""
    hits: list[str]
    """The watchpoints that it hit."""


class Rollup(Counted):
    """A tensor on all ranks of a step: the sums of its counts, and each statistic's lowest, mean and highest."""

    ranks: int
    non_finite_ranks: int
    min_low: Float | None
    min_mean: Float | None
    min_high: Float | None
    max_low: Float | None
    max_mean: Float | None
    max_high: Float | None
    mean_low: Float | None
    mean_mean: Float | None
    mean_high: Float | None
    abs_mean_low: Float | None
    abs_mean_mean: Float | None
    abs_mean_high: Float | None
    std_low: Float | None
    std_mean: Float | None
    std_high: Float | None
    l2_low: Float | None
    l2_mean: Float | None
    l2_high: Float | None
