"""One dumped tensor on its way from a reader to the results."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Role = Literal["activation", "gradient", "weight", "optimizer", "input", "constant"]
STATE_ROLES = ("weight", "optimizer")
"""Roles of tensors that last from one step to the next."""
RUNNING_STATISTICS = "RunningStatistics"
"""The type of the Recorder's node whose outputs a normalisation keeps for evaluation."""

NEG_INF, POS_INF, NAN = 1, 2, 4
"""The kinds of non-finite value, as bits. A higher one is the more telling."""


class Identity(NamedTuple):
    """Which tensor of a rank's step this is."""

    graph: str
    node: str
    key: str
    """The node's name by structure, which survives renumbering."""
    op_type: str
    side: str
    slot: int
    occurrence: int
    role: str


@dataclass(frozen=True, slots=True)
class Reported:
    """Statistics that the framework computed. None means that it didn't say."""

    count: int
    nan_count: int | None = None
    pos_inf_count: int | None = None
    neg_inf_count: int | None = None
    zero_count: int | None = None
    negative_count: int | None = None
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    l2: float | None = None
    fingerprint: int | None = None
    has_nan: bool | None = None
    has_pos_inf: bool | None = None
    has_neg_inf: bool | None = None


class Chunks(NamedTuple):
    """A tensor too large to hold. Each chunk is valid until the next is read."""

    elements: int
    chunks: Iterator[memoryview]


class Tensor(NamedTuple):
    """Values are little-endian and in C order."""

    dtype: str
    shape: tuple[int, ...]
    values: memoryview | Chunks | Reported


class Record(NamedTuple):
    identity: Identity
    path: str
    tensor: Tensor
    details: str | None = None
    """What else the dump says of the tensor, as a JSON object."""


class Batch(NamedTuple):
    """Rows whose statistics are known, in columns: a list or an array for each. Those left out are null."""

    columns: Mapping[str, Any]


class Overflows(NamedTuple):
    """Says that the device was recording overflows, and names the nodes in which it found any."""

    nodes: tuple[str, ...]
    in_place_of_values: bool = False
    """True if the dump was never meant to have statistics, so that their lack is no problem."""


class Failures(NamedTuple):
    """Names the nodes whose kernels failed on the device."""

    nodes: tuple[str, ...]


class Unmeasured(NamedTuple):
    """Says why some float tensors have no statistics, and what to do about it."""

    cause: str


@dataclass(frozen=True, slots=True)
class Caveat:
    """A doubt of the reader's, which doesn't make the run incomplete."""

    text: str


def is_float(dtype: str) -> bool:
    """Whether values of this type can be NaN or infinite."""
    return dtype.startswith(("float", "bfloat", "complex", "hifloat"))
