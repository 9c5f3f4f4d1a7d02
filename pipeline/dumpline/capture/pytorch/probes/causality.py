"""Find evidence that a model is meant to be causal: the loss's targets are its input shifted by one, or a mask."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from dumpline.capture.pytorch.probes.passes import Input
from dumpline.capture.pytorch.probes.trace import Trace

LEAST_TARGETS = 8
MATCHING = 0.95


class Targets(NamedTuple):
    ids: Tensor
    ignored: int


class Sequence(NamedTuple):
    """This is an input whose later positions must not reach the outputs of earlier ones."""

    data: Input
    time: int
    trained: Tensor
    """For each sample and position, this is true if the loss reads that output."""
    shown_by: Literal["targets", "mask"]


def predicted_sequences(inputs: list[Input], targets: list[Targets]) -> list[Sequence]:
    """Return the inputs whose next ids the loss asks for."""
    ids = [data for data in inputs if data.values.ndim == 2 and not data.values.is_floating_point()]
    found = (next(filter(None, (_match(data, time, one) for one in targets for time in (1, 0))), None) for data in ids)
    return [sequence for sequence in found if sequence]


def masked_sequences(data: Input, trace: Trace) -> list[Sequence]:
    shape, lengths = data.values.shape, {call.causal_length for call in trace.calls.values()}
    times = [time for time in (0, 1) if len(shape) > 1 and shape[time] in lengths]
    return [Sequence(data, time, torch.ones(shape[1 - time], shape[time], dtype=torch.bool), "mask") for time in times]


def _match(data: Input, time: int, targets: Targets) -> Sequence | None:
    ids = (data.values if time else data.values.T).cpu().long()
    samples, length = ids.shape
    if targets.ids.numel() not in (samples * length, samples * (length - 1)):
        return None
    flat = targets.ids.cpu().flatten()
    for laid_out in (flat.view(samples, -1), flat.view(-1, samples).T):
        wanted = laid_out[:, : length - 1]
        trained = wanted != targets.ignored
        telling = trained & (ids[:, 1:] != ids[:, :-1])  # a run of one id is its own shift
        if telling.sum() >= LEAST_TARGETS and (wanted == ids[:, 1:])[telling].float().mean() >= MATCHING:
            return Sequence(data, time, torch.nn.functional.pad(trained, (0, 1)), "targets")
    return None
