"""See whether gradients are cleared between one update and the next backward pass, and not before their update."""

import math
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor

from dumpline.capture.call_stacks import NOWHERE
from dumpline.capture.pytorch.grouped import Reduced, norms_of
from dumpline.capture.pytorch.observers.observer import JobView, Observer, names_of
from dumpline.capture.pytorch.tensors import local, version_of
from dumpline.capture.pytorch.weights import Weight
from dumpline.model.observations import ClearedGradient, Observation, ReusedGradient

MAX_UNREAD = 4
WITNESSES = 3


class _Stamp(NamedTuple):
    """This tells a gradient's memory and its content from any other, and keeps neither alive."""

    storage: "weakref.ref[Any]"
    version: int


class ReusedGradients(Observer):
    """A gradient is stale while it holds what an update has used. That matters only if it lasts until the next."""

    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._used: dict[Weight, tuple[_Stamp, int]] = {}
        self._stale: dict[Weight, tuple[_Stamp, int]] = {}
        self._unread: list[tuple[list[Weight], Reduced]] = []
        """These are the norms of stale gradients as each pass began. A write through `.data` has no version."""
        self._norms: dict[Weight, float] = {}
        self._versions: dict[Weight, int] = {}
        self._stack = NOWHERE
        self._found: list[Observation] = []

    def before_backward(self, losses: list[Tensor]) -> None:
        left = {weight: used for weight, used in self._used.items() if _version_in(weight, used[0]) == used[0].version}
        kept = {weight: used for weight, used in self._stale.items() if _version_in(weight, used[0]) is not None}
        self._used, self._stale = {}, kept | left
        if self._stale:
            self._unread.append((list(self._stale), norms_of([weight.parameter.grad for weight in self._stale])))
            self._stack = self.job.stack() if left else self._stack
        if len(self._unread) > MAX_UNREAD:
            self._read()

    def before_update(self, optimizer: Any) -> None:
        if not type(optimizer).__module__.startswith("torch."):
            self._versions = _versions_of(self.job.weights_of(optimizer))
        if not (
            held := [weight for weight in self.job.weights_of(optimizer) if weight in self._stale]
            if self._stale
            else []
        ):
            return
        self._read()
        used = {weight: self._stale.pop(weight) for weight in held if weight in self._stale}
        added = [
            weight for weight, (stamp, _) in used.items() if _version_in(weight, stamp) not in (None, stamp.version)
        ]
        norms = {weight: self._norms.pop(weight, 0.0) for weight in used}
        if added:
            norm, source = math.hypot(*(norms[weight] for weight in added)), self.job.source(self._stack)
            self._found[1:] = [ReusedGradient(names_of(added), len(added), used[added[0]][1], norm, source)]

    def after_update(self, optimizer: Any) -> None:
        """An optimizer of the job's own that writes to a gradient may mean to keep something there."""
        for weight in self.job.weights_of(optimizer):
            gradient = weight.parameter.grad
            if gradient is not None and (own := local(gradient)) is not None and not gradient.is_sparse:
                version = version_of(gradient)
                if self._versions.get(weight, version) == version:
                    self._used[weight] = _Stamp(weakref.ref(own.untyped_storage()), version), self.job.step
        self._versions = {}

    def end_step(self) -> list[Observation]:
        found, self._found = self._found, []
        return found

    def _read(self) -> None:
        for weights, norms in self._unread:
            for weight, norm in zip(weights, norms.numbers().tolist(), strict=True):
                if norm > 0:
                    self._norms.setdefault(weight, norm)
                else:
                    self._stale.pop(weight, None)
        self._unread, self._norms = [], {weight: norm for weight, norm in self._norms.items() if weight in self._stale}


class ClearedGradients(Observer):
    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._versions: dict[Weight, int] = {}
        self._suspects: list[tuple[list[Weight], Reduced, int]] = []

    def after_backward(self) -> None:
        if self.job.is_detailed and self.job.tally.passes:
            self._versions = _versions_of(self.job.tally.passes[-1].weights)

    def before_update(self, optimizer: Any) -> None:
        """A few gradients stand for all, since clipping changes their versions too."""
        reached = (
            [weight for weight in self.job.weights_of(optimizer) if weight in self._versions] if self._versions else []
        )
        now = _versions_of(reached)
        if reached and not self._suspects and all(now.get(weight) != self._versions[weight] for weight in reached):
            witnesses = [weight.parameter.grad for weight in reached[-WITNESSES:]]
            self._suspects.append((reached, norms_of(witnesses), self.job.stack()))

    def end_step(self) -> Iterator[Observation]:
        suspects, self._suspects, self._versions = self._suspects, [], {}
        for weights, norms, stack in suspects:
            before = self.job.tally.gradient_norms()
            had_some = any(0 < before.get(weight, 0.0) < math.inf for weight in weights[-WITNESSES:])
            if (
                had_some
                and not norms.numbers().any()
                and not any(map(self.job.weight_norms.has_moved, weights[-WITNESSES:]))
            ):
                yield ClearedGradient(names_of(weights), len(weights), self.job.source(stack))


def _versions_of(weights: list[Weight]) -> dict[Weight, int]:
    return {weight: version_of(weight.parameter.grad) for weight in weights if weight.parameter.grad is not None}


def _version_in(weight: Weight, stamp: _Stamp) -> int | None:
    """Return the version of its gradient, if that still lies in the stamp's memory."""
    gradient = weight.parameter.grad
    own = None if gradient is None else local(gradient)
    return version_of(gradient) if own is not None and own.untyped_storage() is stamp.storage() else None
