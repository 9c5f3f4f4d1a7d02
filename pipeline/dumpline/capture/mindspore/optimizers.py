"""Read what MindSpore's two families of optimizers hold: `nn`'s, and those of `mint` and `experimental`."""

from typing import Any

from mindspore import Tensor, nn
from mindspore.experimental import optim

from dumpline.capture.mindspore.tensors import as_array
from dumpline.errors import BadArgument
from dumpline.formats.recorded.layout import SETTINGS

_COUNTERS = ("global_step", "state_step")


class Optimizers:
    def __init__(self, optimizers: list[Any]) -> None:
        for optimizer in optimizers:
            if not is_optimizer(optimizer):
                raise BadArgument(f"A cell's optimizer must be one of MindSpore's, not a {type(optimizer).__name__}.")
        self.optimizers, self.resumed = optimizers, False
        self._ends_steps, self._has_updated = True, False

    @property
    def has_state(self) -> bool:
        return any(map(count_of, self.optimizers))

    def note_explicit_step(self) -> None:
        """From now on the job ends its steps itself."""
        self._ends_steps = False

    def note_update(self) -> None:
        self.resumed |= not self._has_updated and self.has_state
        self._has_updated = True

    def ends_step(self, optimizer: Any) -> bool:
        return self._ends_steps and optimizer is self.optimizers[-1]


def is_optimizer(cell: Any) -> bool:
    return isinstance(cell, nn.Optimizer | optim.Optimizer)


def count_of(optimizer: Any) -> int:
    """Return the number of its updates, or 0 if it keeps no count."""
    counters = (getattr(optimizer, name, None) for name in _COUNTERS)
    return max((int(as_array(counter).max()) for counter in counters if isinstance(counter, Tensor)), default=0)


def settings_of(optimizer: Any) -> list[dict[str, float]]:
    """Return those for each of its parameters, as far as they are plain numbers."""
    if groups := getattr(optimizer, "param_groups", None):
        return [settings for group in groups for settings in [_numbers(group)] * len(group["params"])]
    shared = {key: getattr(optimizer, key, None) for key in SETTINGS}
    rates = optimizer.learning_rate
    if not optimizer.is_group_lr:
        each = [_numbers(shared | {"lr": _rate(optimizer, rates)})] * len(optimizer.parameters)
    else:
        each = [_numbers(shared | {"lr": _rate(optimizer, rate)}) for rate in rates]
    # Unless it is given groups, an optimizer decays no parameter that has `gamma` or `beta` in its name.
    decayed = getattr(optimizer, "decay_flags", None) or [True] * len(each)
    return [own if decays else own | {"weight_decay": 0.0} for own, decays in zip(each, decayed, strict=False)]


def _rate(optimizer: Any, rate: Any) -> Any:
    """A schedule of the job's own is not called, since that might change it."""
    is_schedule = isinstance(rate, nn.Cell) and type(rate).__module__.startswith("mindspore.")
    return rate(optimizer.global_step) if is_schedule else rate


def _numbers(given: dict[str, Any]) -> dict[str, float]:
    given = given | dict(zip(("beta1", "beta2"), given.get("betas") or (), strict=False))
    plain = {key: as_array(value).item() if _is_scalar(value := given.get(key)) else value for key in SETTINGS}
    return {key: float(f"{number:.7g}") for key, number in plain.items() if isinstance(number, int | float)}


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Tensor) and value.size == 1
