"""Track the memory that a collective is still writing, so that the recorder neither reads it early nor waits for it."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from dumpline.capture.pytorch.tensors import byte_range


@dataclass(eq=False, slots=True)
class PendingWrite:
    storage: "weakref.ref[Any]"
    key: int
    start: int
    stop: int
    work: Any
    """The job waits on this handle. It is None for a functional collective, whose tensor is waited on."""
    callbacks: list[Callable[[], None]] = field(default_factory=list)


class InFlight:
    """Holds the writes that have begun, and that the job has not yet waited for. They can outlast a step."""

    def __init__(self) -> None:
        self.by_storage: dict[int, list[PendingWrite]] = {}
        self._by_work: dict[int, list[PendingWrite]] = {}

    def add(self, tensor: Tensor, work: Any) -> None:
        storage = tensor.untyped_storage()
        write = PendingWrite(weakref.ref(storage), id(storage), *_byte_range(tensor), work)
        self.by_storage.setdefault(write.key, []).append(write)
        if work is not None:
            self._by_work.setdefault(id(work), []).append(write)

    def find(self, tensor: Tensor) -> PendingWrite | None:
        """Return an unfinished write to any of the tensor's bytes."""
        for write in self._overlapping(tensor):
            if write.work is None or not write.work.is_completed():
                return write
            self._finish(write)
        return None

    def note_work_waited(self, work: Any) -> None:
        for write in list(self._by_work.get(id(work), ())):
            self._finish(write)

    def note_tensor_waited(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        for write in [write for write in self.by_storage.get(id(storage), ()) if write.work is None]:
            self._finish(write)

    def note_read(self, tensor: Tensor) -> None:
        """The job is computing with the tensor, so it has waited by some other means, such as a future."""
        for write in self._overlapping(tensor):
            if write.work is not None:
                self._finish(write)

    def end_step(self) -> None:
        """Drop the step's callbacks, and the writes that are over."""
        for write in [write for writes in self.by_storage.values() for write in writes]:
            write.callbacks.clear()
            if write.storage() is None or (write.work is not None and write.work.is_completed()):
                self._finish(write)

    def _overlapping(self, tensor: Tensor) -> list[PendingWrite]:
        storage, (start, stop) = tensor.untyped_storage(), _byte_range(tensor)
        writes = self.by_storage.get(id(storage), ())
        return [write for write in writes if write.storage() is storage and write.start < stop and start < write.stop]

    def _finish(self, write: PendingWrite) -> None:
        for index, key in (self.by_storage, write.key), (self._by_work, id(write.work)):
            if write in index.get(key, ()):
                index[key].remove(write)
                if not index[key]:
                    del index[key]
        callbacks, write.callbacks = write.callbacks, []
        for callback in callbacks:
            callback()


def _byte_range(tensor: Tensor) -> tuple[int, int]:
    return byte_range(tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype)
