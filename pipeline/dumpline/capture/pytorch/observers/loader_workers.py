"""See whether a data loader's workers give the same batches."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xxhash

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.observers.observer import JobView, Observer, plain
from dumpline.capture.pytorch.patches import Patch
from dumpline.capture.pytorch.tensors import as_numpy, named_tensors
from dumpline.model.observations import Observation, RepeatedBatches

MAX_LOADERS = 8
MAX_TENSORS = 16
VARIED = 8
"""One tensor of a batch tells of its samples if it has more distinct floating-point values than this."""

_Contents = dict[str, tuple[int, bool]]
"""For each tensor of a batch: a hash, and whether it is varied."""


class LoaderWorkers(Observer):
    """Workers take turns, so the first two batches of the first two rounds are compared."""

    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._batches: WeakKeyDictionary[Any, list[tuple[int, _Contents]]] = WeakKeyDictionary()
        self._loaders = 0
        self._found: list[Observation] = []

    def attach(self) -> list[Any]:
        return [Patch(*private.NEXT_FROM_WORKERS, self._next)]

    def end_step(self) -> list[Observation]:
        found, self._found = self._found, []
        return found

    def _next(self, original: Callable[..., Any], iterator: Any) -> Any:
        batch = original(iterator)
        self.job.guard(self._note, iterator, batch)
        return batch

    def _note(self, iterator: Any, batch: Any) -> None:
        workers, number = iterator._num_workers, iterator._num_yielded
        if workers > 1 and not number and self._loaders < MAX_LOADERS:
            self._batches[iterator], self._loaders = [], self._loaders + 1
        if iterator not in self._batches or number not in (0, 1, workers, workers + 1):
            return
        self._batches[iterator].append((self.job.step, _contents_of(batch)))
        if number == workers + 1 and len(batches := self._batches.pop(iterator)) == 4:
            (_, first), (since, second), (_, third), (_, fourth) = batches
            repeated = [
                name for name in first if first[name] == second.get(name) != third.get(name) == fourth.get(name)
            ]
            is_whole = first == second and third == fourth
            if telling := [name for name in repeated if is_whole or first[name][1]]:
                self._found.append(RepeatedBatches(workers, telling[0], is_whole, since, self.job.source()))


def _contents_of(batch: Any) -> _Contents:
    contents = {}
    for name, tensor in list(named_tensors(batch, "batch"))[:MAX_TENSORS]:
        if (own := plain(tensor)) is not None and own.is_cpu and not own.is_complex():
            values = np.ascontiguousarray(as_numpy(own)).reshape(-1)
            is_varied = own.is_floating_point() and len(np.unique(values[:: len(values) // 1_024 + 1])) > VARIED
            contents[name] = xxhash.xxh3_64_intdigest(values.view(np.uint8).data), is_varied
    return contents
