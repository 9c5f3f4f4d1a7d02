"""What a MindSpore job's network and optimizers say of themselves."""

from typing import Any

import mindspore

from dumpline.capture.known_tags import model_tags, optimizer_tags
from dumpline.capture.mindspore.optimizers import settings_of
from dumpline.capture.mindspore.tensors import as_array


def job_tags(network: Any, optimizers: list[Any]) -> dict[str, object]:
    described = [(type(optimizer).__name__, _settings(optimizer)) for optimizer in optimizers]
    dtypes = (str(weight.dtype).lower() for weight in network.trainable_params())
    name = type(getattr(network, "backbone_network", network)).__name__
    return optimizer_tags(described) | model_tags(name, dtypes) | {"mindspore": mindspore.__version__}


def _settings(optimizer: Any) -> dict[str, float]:
    """Of a list of rates it takes the highest. A schedule's present rate says little of the run, and is left out."""
    settings = dict(settings_of(optimizer)[0])
    if groups := getattr(optimizer, "param_groups", None):
        rate = groups[0].get("initial_lr")
    else:
        rate = optimizer.learning_rate[0] if optimizer.is_group_lr else optimizer.learning_rate
        rate = getattr(rate, "learning_rate", rate)
    if isinstance(rate, mindspore.nn.Cell):
        settings.pop("lr", None)
    elif rate is not None:
        settings["lr"] = float(f"{as_array(rate).max() if isinstance(rate, mindspore.Tensor) else rate:.7g}")
    return settings
