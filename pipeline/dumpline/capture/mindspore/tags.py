"""What a MindSpore job's network and optimizers say of themselves."""

from typing import Any

import mindspore

from dumpline.capture.known_tags import model_tags, optimizer_tags
from dumpline.capture.mindspore.tensors import as_array
from dumpline.formats.recorded.layout import SETTINGS


def job_tags(network: Any, optimizers: list[Any]) -> dict[str, object]:
    described = [(type(optimizer).__name__, _settings(optimizer)) for optimizer in optimizers]
    dtypes = (str(weight.dtype).lower() for weight in network.trainable_params())
    name = type(getattr(network, "backbone_network", network)).__name__
    return optimizer_tags(described) | model_tags(name, dtypes) | {"mindspore": mindspore.__version__}


def _settings(optimizer: Any) -> dict[str, object]:
    """A schedule is not called, and so gives no rate. One that only goes through a list gives the highest."""
    if groups := getattr(optimizer, "param_groups", None):
        given = groups[0] | dict(zip(("beta1", "beta2"), groups[0].get("betas") or (), strict=False))
        rate = given.get("initial_lr", given.get("lr"))
    else:
        given = {key: getattr(optimizer, key, None) for key in SETTINGS}
        rate = optimizer.learning_rate[0] if optimizer.is_group_lr else optimizer.learning_rate
        if type(rate).__name__ == "_IteratorLearningRate":
            rate = rate.learning_rate
    return {key: _plain(rate if key == "lr" else given.get(key)) for key in SETTINGS}


def _plain(value: object) -> object:
    return float(f"{as_array(value).max():.7g}") if isinstance(value, mindspore.Tensor) else value
