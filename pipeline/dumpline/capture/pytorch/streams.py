"""Ask any type of accelerator about its streams, through its own module, such as `torch.cuda` or `torch.npu`."""

from typing import Any

import torch


def current_stream(device: torch.device) -> Any:
    """Return the stream that the device's work is going to, or None if its type has no streams."""
    find = getattr(getattr(torch, device.type, None), "current_stream", None)
    return find(device) if find else None


def is_capturing(device: torch.device) -> bool:
    """True while a graph is being captured. Work would then join the job's graph, and a wait would break it."""
    check = getattr(getattr(torch, device.type, None), "is_current_stream_capturing", None)
    return bool(check and check())
