"""Find a job's loss scale. A scaler's methods are compiled from their source, so they cannot be wrapped."""

import gc
from typing import Any

from mindspore import amp

from dumpline.capture.mindspore import private
from dumpline.capture.mindspore.tensors import as_array


class LossScaling:
    def __init__(self) -> None:
        self._scaler: Any = None
        self._has_searched = False

    def of_loss(self, loss: Any) -> float | None:
        """Return the scale if a scaler made this loss, which its autograd node shows by reading the scale."""
        edges = node.next_functions if (node := private.node_of(loss)) is not None else ()
        leaves = (leaf for leaf, _ in edges if leaf is not None and leaf.is_leaf())
        if (leaf := next((leaf for leaf in leaves if leaf.name().endswith("scale_value")), None)) is None:
            return None
        if not self._has_searched:
            kinds, self._has_searched = [amp.DynamicLossScaler, amp.StaticLossScaler], True
            kinds += [inner for kind in kinds for inner in kind.__subclasses__()]
            scalers = (held for held in gc.get_referrers(*kinds) if isinstance(held, amp.LossScaler))
            self._scaler = next((one for one in scalers if private.may_be_leaf_of(leaf, one.scale_value)), None)
        return self.now

    @property
    def now(self) -> float | None:
        return None if self._scaler is None else float(as_array(self._scaler.scale_value).item())

    def has_skipped(self, scale: float) -> bool:
        """For gradients that overflowed, and have had no update. A dynamic scaler lowers its scale once it skips."""
        return not isinstance(self._scaler, amp.DynamicLossScaler) or scale <= 1 or self.now != scale


def of_seed(gradient_function: Any, arguments: tuple[Any, ...]) -> float | None:
    """Return the scale of a job that seeds backward with it, as `TrainOneStepWithLossScaleCell` does."""
    seed = arguments[-1] if arguments and getattr(gradient_function, "sens_param", False) else None
    scale = float(as_array(seed).item()) if getattr(seed, "size", 0) == 1 else 1.0
    return scale if scale > 1 else None
