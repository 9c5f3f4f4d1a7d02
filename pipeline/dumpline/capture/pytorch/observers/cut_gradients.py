"""Find out where the results of weights that never get a gradient go, by following them through one step."""

import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.observers.observer import FunctionCall, JobView, Observer, names_of
from dumpline.capture.pytorch.tensors import local, tensors_in
from dumpline.capture.pytorch.weights import Weight
from dumpline.model.observations import MAX_NAMES, CutGradient, MendedGradient, Observation

MAX_FOLLOWED = 4
"""At most this many steps are followed."""

_LOSSES = ("cross_entropy", "nll_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits", "mse_loss")
_READS_ONLY_THE_FIRST = ("to", "type_as", "expand_as", "view_as", "reshape_as")


class _Cut(NamedTuple):
    how: str
    stack: int
    in_model: bool


_Origins = dict[Weight, _Cut | None]
"""These are the weights that a tensor is made of, each with where autograd lost track of it."""


class CutGradients(Observer):
    """A teacher's results end in the loss, and an unused head's end nowhere. Those that a trained layer reads count."""

    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._reached: set[Weight] = set()
        self._since: dict[Weight, int] = {}
        """These weights have had no gradient since that step."""
        self._followed: set[Weight] = set()
        self._told: list[Weight] = []
        self._steps = 0
        self._origins: dict[int, tuple[weakref.ref[Any], _Origins]] = {}
        """These are by the address of the memory, which a NumPy array or a detached tensor shares."""
        self._read: dict[Weight, tuple[_Cut, str]] = {}

    def begin_step(self) -> None:
        is_due = self.job.is_detailed and self._steps < MAX_FOLLOWED
        self.follows_all = is_due and not self._followed.issuperset(self._since)
        if self.follows_all:
            self._steps += 1
            self._followed.update(self._since)

    def note_function(self, call: FunctionCall) -> None:
        if call.name.endswith("_like") or call.name.startswith("new_") or not (made := tensors_in(call.result)):
            return
        given = tensors_in(call.args[:1] if call.name in _READS_ONLY_THE_FIRST else (*call.args, *call.kwargs.values()))
        origins: _Origins = {}
        for tensor in given:
            origins |= self._origins_of(tensor)
        for tensor in (tensor for tensor in made if origins and tensor.is_floating_point()):
            if tensor.grad_fn is not None:
                self._note_reader(call, given, origins, tensor.grad_fn)
            elif not tensor.requires_grad and None in origins.values():
                cut = _Cut(_how(call), self.job.stack(), bool(self.job.modules))
                origins = {weight: earlier or cut for weight, earlier in origins.items()}
            if (own := local(tensor)) is not None and not isinstance(tensor, nn.Parameter):
                storage = own.untyped_storage()
                self._origins[storage.data_ptr()] = weakref.ref(storage), origins

    def after_backward(self) -> None:
        for backward in self.job.tally.passes[-1:]:
            self._reached.update(backward.weights)

    def before_update(self, optimizer: Any) -> None:
        for weight in self.job.weights_of(optimizer) if self.job.is_detailed else ():
            if weight.parameter.grad is not None:
                self._reached.add(weight)
            elif weight.parameter.requires_grad and weight.entry.module.training and weight not in self._reached:
                self._since.setdefault(weight, self.job.step)

    def end_step(self) -> Iterator[Observation]:
        read, self._read, self._origins = self._read, {}, {}
        self._since = {weight: step for weight, step in self._since.items() if weight not in self._reached}
        yield from (MendedGradient(weight.name) for weight in self._told if weight in self._reached)
        self._told = [weight for weight in self._told if weight not in self._reached]
        by_cut: dict[_Cut, list[Weight]] = {}
        for weight in (weight for weight in self._since if weight in read):
            if self.job.weight_norms.stood_still(weight):
                by_cut.setdefault(read[weight][0], []).append(weight)
        for cut, weights in list(by_cut.items())[:MAX_NAMES]:
            self._told.append(first := weights[0])
            source = self.job.source(cut.stack)
            yield CutGradient(names_of(weights), len(weights), self._since[first], cut.how, read[first][1], source)

    def _origins_of(self, tensor: Tensor) -> _Origins:
        if isinstance(tensor, nn.Parameter):
            weight = self.job.inventory.find(tensor)
            return {weight: None} if weight in self._since else {}
        own = local(tensor)
        storage, origins = (
            self._origins.get(own.untyped_storage().data_ptr(), (None, {})) if own is not None else (None, {})
        )
        return origins if storage and storage() is not None else {}

    def _note_reader(self, call: FunctionCall, given: list[Tensor], origins: _Origins, node: Any) -> None:
        weights = (self.job.inventory.find(tensor) for tensor in given if tensor.requires_grad and tensor.dim() > 1)
        if reader := next((weight for weight in weights if weight and weight not in self._since), None):
            node.register_prehook(partial(self.job.guard, self._note_trained, origins, reader.name))
        elif call.name in _LOSSES:
            predicted = {weight: cut for weight, cut in self._origins_of(given[0]).items() if cut and cut.in_model}
            node.register_prehook(partial(self.job.guard, self._note_trained, predicted, call.name))

    def _note_trained(self, origins: _Origins, reader: str, gradients: object) -> None:
        for weight, cut in origins.items():
            if cut:
                self._read[weight] = cut, reader  # backward comes to the nearest reader last


def _how(call: FunctionCall) -> str:
    if torch.is_grad_enabled():
        return call.name
    return "no_grad" if private.is_fwd_grad_enabled() or torch.is_inference_mode_enabled() else "checkpoint"
