"""What counts as a mask: a tensor whose -Inf, or whose hugely negative values, are meant to be dropped."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dumpline.graph.step import Call, Value
from dumpline.model.tensors import NEG_INF

MASKING_VALUE = -9_900.0
"""People mask with -1e4 and below, and bfloat16 rounds that to -9984."""

Numbers = TypeVar("Numbers", float, NDArray[np.float64])


def has_finite_mask(low: Numbers, high: Numbers) -> NDArray[np.bool_]:
    """True where a tensor's minimum is a masking value that dwarfs its maximum."""
    masked: NDArray[np.bool_] = np.logical_and(low <= MASKING_VALUE, high <= low / -100)
    return masked


def is_mask(value: Value) -> bool:
    """True if it holds -Inf, and is a matrix of nothing else but zeros or has a mask's name."""
    if value.non_finite != NEG_INF or value.row is None:
        return False
    # A dump with no counts gives -Inf for the minimum, which is then null.
    return value.facts.named_mask or (width_of(value) > 0 and value.row["max"] == 0 and not value.row["min"])


def makes_mask(call: Call, value: Value) -> bool:
    """True if the -Inf in the call's value comes from a fill, or from adding a constant that was not dumped."""
    if call.facts.inside:
        traits = {trait for _, operator in call.facts.inside for trait in operator.traits}
        return "fills" in traits and "pole" not in traits
    # MindSpore dumps a constant only as an input.
    unseen = call.blind or any(read.non_finite is None and read.role == "constant" for read in call.read)
    adds_mask = unseen and call.facts.operator.name == "add" and value.non_finite == NEG_INF and width_of(value) > 0
    return adds_mask or "fills" in call.traits


def width_of(value: Value) -> int:
    """The size of a matrix's last dimension, which a mask shares with what it masks. 0 for a vector."""
    shape = value.row["shape"] if value.row else []
    return int(shape[-1]) if len(shape) > 1 else 0
