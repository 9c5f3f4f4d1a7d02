"""Names for users' classes that look like operators, collectives, masks or the recorder's own nodes."""

import torch

NAMES = [
    *("UniqueTokenMixer", "Broadcast", "AllGatherLinear", "AllReduce", "Send", "Receive", "Seed", "Empty", "Select"),
    *("MaskedAttention", "Where", "Fill", "Log", "Div", "Adam", "ApplyMomentum", "Cast", "ArgMax", "IsFinite", "Zeros"),
    *("Loss", "Parameter", "Gradient", "AddN", "Rescale", "RunningStatistics", "Functional", "Relu6Like", "ExpGrad"),
]


def rename_classes(model, seed):
    """Gives each of the job's own classes one of the names. Every rank chooses alike."""
    parts = [getattr(part, "submod", part) for part in (model if isinstance(model, list) else [model])]
    classes = {kind for part in parts for module in part.modules() for kind in type(module).__mro__}
    own = (kind for kind in classes if issubclass(kind, torch.nn.Module) and not kind.__module__.startswith("torch"))
    for number, kind in enumerate(sorted(own, key=lambda kind: kind.__qualname__)):
        kind.__name__ = NAMES[(seed + number) % len(NAMES)]
