"""Notice when the loss or the gradient norm leaves its band, and look back for a weight that has moved."""

import math
from collections import deque
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from dumpline.model.bands import MOVER_STEPS, Band, first_mover
from dumpline.model.observations import Mover

STRICTNESS = 0.7
"""The rule decides from all ranks, so each rank looks a little sooner than it would."""
BUDGET, STEPS_TO_EARN_ONE = 8, 100
LOOKED_AT, GIVEN_UP = 2, 64
"""Of the steps in a row that are out of the band: how many are looked at, and after how many it begins anew."""


class SurpriseWatch:
    def __init__(self) -> None:
        self._losses, self._norms = Band(), Band()
        self._budget, self._in_a_row = float(BUDGET), 0

    def takes_a_look(self, loss: float, norm: float) -> bool:
        """True for a surprise that the budget allows, which it then pays for."""
        looks = self._budget >= 1 and self._in_a_row < LOOKED_AT and self._is_out(loss, norm)
        self._budget -= looks
        return looks

    def end_step(self, loss: float, norm: float) -> None:
        self._in_a_row = self._in_a_row + 1 if self._is_out(loss, norm) else 0
        is_calm = not self._in_a_row or not self._is_out(loss, norm, 1.0)
        if self._in_a_row == GIVEN_UP:
            self._losses, self._norms, self._in_a_row = Band(), Band(), 0
        for band, number in ((self._losses, loss), (self._norms, norm)) if is_calm else ():
            if math.isfinite(number):
                band.add(number)
        self._budget = min(BUDGET, self._budget + 1 / STEPS_TO_EARN_ONE)

    def _is_out(self, loss: float, norm: float, strictness: float = STRICTNESS) -> bool:
        is_loss_out = math.isfinite(loss) and self._losses.is_left_by_loss(loss, strictness)
        return is_loss_out or (math.isfinite(norm) and self._norms.is_left_by_norm(norm, strictness))


class NormHistory:
    """Holds the weights' norms, by name, as the last steps left them."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._rows: deque[tuple[int, NDArray[np.float64]]] = deque(maxlen=MOVER_STEPS)

    def add(self, step: int, norms: Mapping[str, float]) -> None:
        if list(norms) != self._names:
            self._names = list(norms)
            self._rows.clear()
        self._rows.append((step, np.fromiter(norms.values(), float, len(norms))))

    def mover(self, step: int, now: Mapping[str, float]) -> Mover | None:
        steps, rows = [number for number, _ in self._rows], [row for _, row in self._rows]
        rows.append(np.array([now.get(name, math.nan) for name in self._names]))
        return first_mover(self._names, [*steps, step], np.stack(rows))
