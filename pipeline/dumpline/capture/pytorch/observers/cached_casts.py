"""See whether the loss is computed from copies of the weights that are older than their last update."""

from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor

from dumpline.capture.call_stacks import NOWHERE
from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.observers.observer import JobView, Observer, names_of, nodes_before, operator_of
from dumpline.capture.pytorch.weights import Weight
from dumpline.model.observations import CachedCast, Observation

MAX_NODES = 20_000
FIRST_WALKS = 3

_COPIES = ("ToCopy", "Clone")


class CachedCasts(Observer):
    """Autograd numbers its nodes as it makes them, which says how old a copy is."""

    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._updates: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._under_autocast, self._stack, self._walks = False, NOWHERE, 0
        self._has_walked = False
        self._stale: list[Weight] = []

    def before_backward(self, losses: list[Tensor]) -> None:
        is_due = self._under_autocast or self._walks < FIRST_WALKS
        if self._has_walked or not (self.job.is_detailed and self._updates and is_due):
            return
        self._has_walked, self._walks = True, self._walks + 1
        updated = {weight: number for one, number in self._updates.items() for weight in self.job.weights_of(one)}
        is_stale: dict[Weight, bool] = {}
        for node in nodes_before((loss.grad_fn for loss in losses), lambda node: True, MAX_NODES):
            leaves = (earlier.variable for earlier, _ in node.next_functions if type(earlier) is private.AccumulateGrad)
            for weight in (weight for weight in map(self.job.inventory.find, leaves) if weight and weight in updated):
                is_old = operator_of(node) in _COPIES and node._sequence_nr() < updated[weight]
                is_stale[weight] = is_stale.get(weight, True) and is_old
        self._stale = [weight for weight in updated if is_stale.get(weight)]

    def after_update(self, optimizer: Any) -> None:
        self._updates[optimizer] = private.get_sequence_nr()
        self._under_autocast = private.is_any_autocast_enabled()
        if self._stale:
            self._stack = self.job.stack()

    def end_step(self) -> Iterator[Observation]:
        stale, self._stale, self._has_walked = self._stale, [], False
        if stale and not all(map(self.job.weight_norms.stood_still, stale)):
            yield CachedCast(names_of(stale), len(stale), self._under_autocast, self.job.source(self._stack))
