"""Add up a step's loss, gradient norm, learning rate and times, at every level."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import mindspore
import numpy as np
from mindspore import ops

from dumpline import kernel
from dumpline.capture.mindspore.cell_tree import Weight
from dumpline.capture.mindspore.tensors import as_array
from dumpline.capture.phases import Phases
from dumpline.capture.pulse import Pulse
from dumpline.capture.step_record import Measurement
from dumpline.model.totals import Totals, spelt

MAX_LISTED = 64

Norms = dict[Weight, float]


class Tally:
    def __init__(self, pulse: Pulse) -> None:
        self.phases = Phases(pulse)
        self.losses: list[float] = []
        self.norms: Norms = {}
        """These are unscaled. With one backward pass they are as it left them, and else as the optimizer got them."""
        self.scale: float | None = None
        self.lr: float | None = None
        self.passes = 0

    @property
    def worst_loss(self) -> float:
        return max(self.losses) * len(self.losses) if self.losses else math.nan

    @property
    def norm(self) -> float:
        return math.hypot(*self.norms.values()) if self.norms else math.nan

    @property
    def is_finite(self) -> bool:
        return math.isfinite(sum(self.losses) + sum(self.norms.values()))

    def note_loss(self, loss: Any, divisor: float) -> None:
        if loss.size == 1:
            self.losses.append(float(as_array(loss).real.item()) / (divisor or math.nan))

    def note_gradients(self, gradients: dict[Weight, Any], *, is_scaled: bool) -> None:
        divisor = (self.scale if is_scaled and self.scale is not None else 1.0) or math.nan
        self.norms |= {
            weight: norm / divisor for weight, norm in zip(gradients, norms_of(gradients.values()), strict=True)
        }

    def totals(self) -> Totals:
        return replace(
            self.phases.totals(),
            loss=spelt(sum(self.losses)) if self.losses else None,
            grad_norm=spelt(self.norm, 7) if self.norms else None,
            lr=self.lr if self.lr is not None and math.isfinite(self.lr) else None,
            losses=tuple(spelt(loss, 4) for loss in self.losses[:MAX_LISTED]) if len(self.losses) > 1 else (),
        )


def norms_of(tensors: Iterable[Any]) -> list[float]:
    """One that is not finite is NaN or Inf. A device sums its own tensors, and only the sums come to the host."""
    if is_on_host():
        return [Measurement(kernel.measure_array(as_array(tensor))).norm if tensor.size else 0.0 for tensor in tensors]
    squares = [ops.square(tensor.astype(mindspore.float32)).sum() for tensor in tensors]
    return np.sqrt(as_array(ops.stack(squares))).tolist() if squares else []


def is_on_host() -> bool:
    return bool(mindspore.get_context("device_target") == "CPU")
