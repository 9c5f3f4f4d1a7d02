"""Remember the random state and the modes under which a call began, and bring them back for a while."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch


class RandomState:
    """Holds the state of the default generators of Python, NumPy, PyTorch's host and one device."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._backend: Any = getattr(torch, device.type, None)
        self._python, self._numpy, self._host = random.getstate(), np.random.get_state(), torch.get_rng_state()
        self._on_device = getattr(self._backend, "get_rng_state", lambda device: None)(device)

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        torch.set_rng_state(self._host)
        if self._on_device is not None:
            self._backend.set_rng_state(self._on_device, self._device)


class Conditions:
    def __init__(self, device: torch.device) -> None:
        self._device, self._random, self._gradients = device, RandomState(device), torch.is_grad_enabled()
        self._autocast = [
            (kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
            for kind in {"cpu", device.type}
            if torch.amp.is_autocast_available(kind)
        ]

    @contextlib.contextmanager
    def randomness(self) -> Iterator[None]:
        """The job's own random state is back afterwards."""
        now = RandomState(self._device)
        try:
            self._random.restore()
            yield
        finally:
            now.restore()

    @contextlib.contextmanager
    def modes(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self._gradients))
            for kind, dtype, enabled in self._autocast:
                stack.enter_context(torch.autocast(kind, dtype if enabled else None, enabled))
            yield
