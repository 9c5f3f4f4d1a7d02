"""What a PyTorch job's model and optimizers say of themselves."""

from typing import Any

import torch

from dumpline.capture.known_tags import model_tags, optimizer_tags


def job_tags(model: Any, optimizers: list[Any]) -> dict[str, object]:
    described = [(type(optimizer).__name__, _settings(optimizer.param_groups[0])) for optimizer in optimizers]
    dtypes = (str(weight.dtype).removeprefix("torch.") for weight in model.parameters())
    return optimizer_tags(described) | model_tags(type(model).__name__, dtypes) | {"torch": str(torch.__version__)}


def _settings(group: dict[str, Any]) -> dict[str, object]:
    """A scheduler has already changed `lr`, often to zero, and keeps the rate that was chosen under another key."""
    settings = {"lr": None} | dict(zip(("beta1", "beta2"), group.get("betas") or (), strict=False)) | group
    settings["lr"] = group.get("max_lr", settings.pop("initial_lr", group.get("lr")))
    return {key: _plain(value) for key, value in settings.items()}


def _plain(value: object) -> object:
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        return float(f"{value.item():.7g}")
    return value
