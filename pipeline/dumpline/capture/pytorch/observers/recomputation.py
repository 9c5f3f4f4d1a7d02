"""Compare what a checkpoint's modules compute in the backward pass with what they had computed in the forward pass."""

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.observers.observer import JobView, Observer, plain
from dumpline.capture.pytorch.streams import is_capturing
from dumpline.capture.pytorch.tensors import tensors_in
from dumpline.model.codec import digest
from dumpline.model.observations import Observation, Recomputed

SAMPLED = 1_024
MAX_CALLS = 64
"""A module that a step calls more often is no longer compared."""
NOTICED = 1e-3
NOTICED_IN_16_BITS = 0.05

_Side = Literal["input", "output", "random numbers"]


class _Sample(NamedTuple):
    shape: object
    dtype: torch.dtype
    values: Tensor


class Recomputation(Observer):
    """A recomputed call is held against all of the step's forward calls of that module, and the nearest counts."""

    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._forward: dict[tuple[ModuleEntry, _Side], list[_Sample]] = {}
        self._stacks: dict[ModuleEntry, int] = {}
        self._compared: list[tuple[ModuleEntry, _Side, torch.dtype, Tensor]] = []
        self._first_node = 0

    def begin_step(self) -> None:
        self._first_node = private.get_sequence_nr()

    def enter(self, entry: ModuleEntry, args: Any, kwargs: dict[str, Any]) -> None:
        if not entry.children and self._is_checkpointed() and (given := tensors_in(args)):
            self._note(entry, "input", _sample_of(given[0]))
            # A checkpoint stops recomputing as soon as it has what it needs, so a last dropout never returns.
            if isinstance(entry.module, nn.Dropout) and entry.module.training and entry.module.p:
                self._note(entry, "random numbers", _random_state(given[0].device))

    def leave(self, entry: ModuleEntry, output: Any) -> None:
        if self._is_checkpointed() and (made := tensors_in(output)):
            self._note(entry, "output", _sample_of(made[0]))

    def end_step(self) -> Iterator[Observation]:
        compared, self._compared, self._forward = self._compared, [], {}
        for entry, side, dtype, distance in compared:
            if (difference := float(distance)) > (NOTICED if dtype.itemsize > 2 else NOTICED_IN_16_BITS):
                has_state = next(entry.module.buffers(), None) is not None
                name, source = str(dtype).removeprefix("torch."), self.job.source(self._stacks[entry])
                yield Recomputed(entry.name, side, name, min(difference, 1e30), has_state, source)
                return

    def _is_checkpointed(self) -> bool:
        if private.current_graph_task_id() != -1:
            return bool(self._forward)
        if torch.is_grad_enabled():
            return private.saved_tensors_hooks(False) is not None
        return not (private.is_fwd_grad_enabled() or torch.is_inference_mode_enabled())

    def _note(self, entry: ModuleEntry, side: _Side, sample: _Sample | None) -> None:
        earlier = self._forward.setdefault((entry, side), [])
        if not sample or len(earlier) == MAX_CALLS:
            return
        if (node := private.current_autograd_node()) is None:
            earlier.append(sample)
            if entry not in self._stacks:
                self._stacks[entry] = self.job.stack()
        elif (
            alike := [one for one in earlier if one.shape == sample.shape]
        ) and node._sequence_nr() >= self._first_node:
            values = torch.stack([one.values for one in alike])
            distances = (values - sample.values).norm(dim=1) / values.norm(dim=1).clamp_min(1e-30)
            dtype = min(sample.dtype, alike[0].dtype, key=lambda dtype: dtype.itemsize)
            self._compared.append((entry, side, dtype, distances.min()))


def _sample_of(tensor: Tensor) -> _Sample | None:
    """Its last number stands for the elements that it leaves out."""
    if (own := plain(tensor)) is None or not own.is_floating_point() or own.itemsize < 2:
        return None
    every = own.numel() // SAMPLED | 1
    values = own.reshape(-1)[::every].float()
    whole = torch.linalg.vector_norm(own, dtype=torch.promote_types(own.dtype, torch.float32)) / math.sqrt(every)
    return _Sample(own.shape, own.dtype, torch.cat((values, whole.float()[None])))


def _random_state(device: torch.device) -> _Sample | None:
    """Return the bits of a hash, so that two different states are far apart."""
    if device.type == "cpu":
        state = torch.get_rng_state()
    elif (read := getattr(getattr(torch, device.type, None), "get_rng_state", None)) and not is_capturing(device):
        state = read(device)
    else:
        return None
    bits = [float(bit) for bit in f"{int(digest(state.numpy().tobytes()), 16):064b}"]
    return _Sample((), torch.float32, torch.tensor(bits, device="cpu"))
