"""Which of a step's tensors the trends are read from."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dumpline.diagnosis.operators import ALLOCATES, FILLS, Family
from dumpline.model.tensors import RUNNING_STATISTICS, is_float

Rows = NDArray[np.intp]

ROLES = ("weight", "activation", "gradient")
RECTIFIERS = Family(r"(?:relu(?:6|v\d)?|gelu|fastgelu|silu|swish|h(?:ard)?swish|threshold)$")
_NAMED_RECTIFIER = re.compile(r"relu|gelu|silu", re.IGNORECASE)
_CONSTANTS = Family(r"(?:new)?zero|onehot")
_COPIES = Family(
    r"(?:t|transpose\w*|permute|(?:unsafe)?view|reshape|expand|gradient|accumulategrad)$|allreduce|reducesc"
)
"""They repeat a gradient or, as often, a forward value."""
_MASK = -1e4


@dataclass(frozen=True, slots=True)
class Selection:
    """Rows of floats, in execution order. It is the same for all steps of one layout."""

    weights: Rows
    activations: Rows
    gradients: Rows
    backward: Rows
    """The gradients of the first micro-batch, from the loss towards the input."""
    halves: Rows
    """Those of `backward` that are float16."""
    rectifiers: NDArray[np.bool_]
    """For each of `activations`, whether its operator or its name is a rectifier's."""
    computed: NDArray[np.bool_]
    """For each of `activations`, whether it depends on values at all, as a fill doesn't."""
    plain: bool
    """Whether these are files with no operators and no order."""


def select(table: pa.Table) -> Selection:
    role, side, op_type, dtype = (table[name].to_numpy() for name in ("role", "side", "op_type", "dtype"))
    types, first = set(op_type), table["occurrence"].to_numpy() == 0

    def among(column: NDArray[np.object_], chosen: set[str]) -> NDArray[np.bool_]:
        return np.fromiter(map(chosen.__contains__, column), bool, len(column))

    floats, output = among(dtype, set(filter(is_float, set(dtype)))), side == "output"
    floats &= ~among(op_type, {*filter(ALLOCATES.match, types), RUNNING_STATISTICS})
    activations = np.flatnonzero(floats & (role == "activation"))
    gradients = floats & (role == "gradient")
    if (gradients & output).any():
        gradients &= output
    aside = {each for each in types if _COPIES.match(each) or each.endswith(".parameters_grad")}
    backward = np.flatnonzero(gradients & first & ~among(op_type, aside))
    rectifiers = output & among(op_type, set(filter(RECTIFIERS.match, types)))
    if plain := types == {""}:
        names = table["node"].to_pylist()
        backward = np.array(sorted(backward, key=lambda row: _natural(names[row]), reverse=True), np.intp)
        rectifiers = np.array([_NAMED_RECTIFIER.search(each) is not None for each in names])
    fills = {each for each in types if FILLS.match(each) or _CONSTANTS.match(each)}
    return Selection(
        np.flatnonzero(floats & first & (role == "weight") & among(op_type, {"Parameter", ""})),
        activations,
        np.flatnonzero(gradients),
        backward,
        backward[dtype[backward] == "float16"],
        rectifiers[activations],
        ~among(op_type[activations], fills),
        plain,
    )


def _natural(name: str) -> list[str]:
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]


class Sizes:
    """How large the values of each row are. NaN stands for what the dump doesn't give."""

    def __init__(self, table: pa.Table) -> None:
        self.low, self.high, self.l2, self.count = (table[name].to_numpy() for name in ("min", "max", "l2", "count"))
        self.largest: NDArray[np.float64] = np.maximum(-self.low, self.high)
        self.norm: NDArray[np.float64] = np.where(np.isnan(self.l2), self.largest, self.l2)

    def growable(self, selection: Selection) -> tuple[Rows, Rows, Rows]:
        """The rows of each of `ROLES`, less the masks and constants, whose size says nothing."""
        rows = selection.activations
        low, high = self.low[rows], self.high[rows]
        telling = (low > _MASK) | (high > low * -1e-3)
        return selection.weights, rows[telling if selection.plain else telling & (low < high)], selection.gradients

    def silenced(self, selection: Selection) -> list[tuple[int, int | None]]:
        """Activations that are all zero as a rectifier leaves them, each with the likely row of its input."""
        rows = selection.activations
        found: list[tuple[int, int | None]] = []
        zero = self.largest[rows] == 0
        if not zero.any():
            return found
        places = np.arange(len(rows))
        before = rows[np.maximum.accumulate(np.where(zero, 0, places))]
        # A functional rectifier has no record among modules, but it leaves zeros straight after negative values.
        fed = (
            (self.count[before] == self.count[rows]) & (self.high[before] < 0) & (self.low[before] < self.high[before])
        )
        fed[1:] &= ~zero[:-1] | selection.rectifiers[1:]
        chosen = zero & (self.count[rows] > 1) & (selection.rectifiers | (fed & selection.computed) | selection.plain)
        for place in np.flatnonzero(chosen).tolist():
            found.append((int(rows[place]), int(before[place]) if fed[place] and not selection.plain else None))
        return found
