"""Hold the tensors that may turn out to be evidence, and save those that do."""

import math

import torch
from torch import Tensor

from dumpline import kernel
from dumpline.capture.evidence import is_birth
from dumpline.capture.pytorch.call_arguments import CallArguments
from dumpline.capture.pytorch.streams import is_capturing
from dumpline.capture.pytorch.tensors import as_numpy, extent, local, unexpanded
from dumpline.capture.step_record import Measurement, RecordedNode, RecordedTensor
from dumpline.capture.value_files import ValueFiles
from dumpline.formats.recorded.steps import SOME, UNKNOWN
from dumpline.kernel.arrays import chunks_of
from dumpline.kernel.record import COUNTS, unpack
from dumpline.model.tensors import NEG_INF

MAX_STORAGE_RATIO = 4
"""A view of a storage that is over this many times its size would take the room of too many other tensors."""


class EvidenceBuffer:
    """On the host, a call that makes a non-finite value is seen at once, and its tensors are copied.

    On an accelerator nothing is known until the step ends, so the step's first tensors are kept alive instead.
    """

    def __init__(self, budget: int, masks: set[str]) -> None:
        """`masks` names the calls whose -Inf was harmless at an earlier step."""
        self._budget, self._room, self._masks = budget, budget, masks
        self._held: dict[RecordedTensor, Tensor] = {}
        self._storages: dict[int, torch.UntypedStorage] = {}
        """These are the job's own storages that are being kept alive, by id."""
        self._mild: list[RecordedTensor] = []
        self._batch: list[RecordedTensor] = []
        self._arguments: dict[RecordedNode, CallArguments] = {}
        self.suspects: set[str] = set()

    def hold(self, value: RecordedTensor, tensor: Tensor | None, *, copy: bool = False) -> bool:
        """Keep a tensor alive, or a copy of it. Without `copy`, it keeps its whole storage alive, which must fit."""
        if tensor is None or value in self._held or not self._budget or is_capturing(tensor.device):
            return False
        size, storage = tensor.nbytes, tensor.untyped_storage()
        if not copy and id(storage) not in self._storages:
            size = max(size, storage.nbytes())
        if size > min(self._room, MAX_STORAGE_RATIO * tensor.nbytes):
            return False
        self._room -= size
        if copy:
            tensor = unexpanded(tensor.detach()).clone().expand(tensor.shape)
        else:
            self._storages[id(storage)] = storage
        self._held[value] = tensor.detach()
        return True

    def hold_batch(self, value: RecordedTensor, tensor: Tensor) -> None:
        """A batch that is a slice of a whole data set is copied out of it."""
        self._batch.append(value)
        if not self.hold(value, plain := local(tensor)):
            self.hold(value, plain, copy=True)

    def may_offend(self, call: RecordedNode) -> bool:
        """True if the call made a non-finite value or, on an accelerator, may have and has an input that is held."""
        for value in call.outputs:
            if value.kinds and is_birth(value, call.inputs):
                return True
            if value.measurement and not value.measurement.packed:
                return any(source in self._held for source in call.inputs)
        return False

    def note_arguments(self, arguments: CallArguments) -> None:
        """An autograd node can only be made again from its forward call's inputs, so those that live are held."""
        self._arguments[arguments.call] = arguments
        for value in arguments.forward.inputs if arguments.forward else ():
            self.hold(value, _still_there(value), copy=True)

    def copy_of(self, tensor: Tensor) -> Tensor | None:
        """Copy a tensor that is about to be overwritten, if there is room to hold it."""
        plain = local(tensor)
        return None if plain is None or plain.nbytes > self._room else plain.detach().clone()

    def hold_overwritten(self, value: RecordedTensor, copy: Tensor) -> None:
        """The copy takes the place of the job's own tensor, if that is being kept alive."""
        if value in self._held:
            self._held[value] = copy
        else:
            self.hold(value, copy)

    def examine(self, value: RecordedTensor, inputs: list[RecordedTensor], outputs: list[RecordedTensor]) -> None:
        """Hold a call's tensors if it made the non-finite `value`. A backward call adds its forward outputs."""
        mild = value.kinds == NEG_INF
        if not self._budget or (mild and value.call.name in self._masks) or not is_birth(value, inputs):
            return
        if mild:
            self.suspects.add(value.call.name)
        nearby = (value, *inputs, *outputs)
        wanted = {involved: tensor for involved in nearby if (tensor := _still_there(involved)) is not None}
        needed = sum(tensor.numel() * tensor.itemsize for tensor in wanted.values())
        while not mild and self._mild and needed > self._room:
            dropped = self._held.pop(self._mild.pop())
            self._room += dropped.numel() * dropped.itemsize
        for involved, tensor in wanted.items():
            if self.hold(involved, tensor, copy=True) and mild:
                self._mild.append(involved)
            elif not mild and involved in self._mild:
                self._mild.remove(involved)

    def keep(self, offenders: list[RecordedNode], values: ValueFiles, *, with_batch: bool = True) -> None:
        """Writes what is held of those calls and of the batch, unless it has changed since it was measured."""
        forward_inputs: list[RecordedTensor] = []
        for call in offenders:
            call.quiet = len(call.inputs)  # so that each input that a verdict lists can be looked up
            if arguments := self._arguments.get(call):
                _attach(arguments)
                forward_inputs += arguments.forward.inputs if arguments.forward else ()
        chosen = [*(value for call in offenders for value in (*call.outputs, *call.inputs)), *forward_inputs]
        for value in dict.fromkeys([*chosen, *self._batch * with_batch]):
            tensor = self._held.get(value)
            if tensor is None or value.measurement is None or value.measurement.stored or not _has_memory(tensor):
                continue
            if not value.measurement.packed:  # a graph's capture has kept it on its device
                continue
            if values.evidence_bytes + tensor.nbytes > self._budget:
                continue
            array = as_numpy(tensor)
            measurement = Measurement(kernel.measure_array(array))
            if array.shape == value.shape and _agree(measurement, value.measurement):
                measurement.stored = values.add(value.dtype, value.shape, array.nbytes, chunks_of(array))
                values.evidence_bytes += array.nbytes
                value.measurement = measurement

    def release(self) -> None:
        self._held.clear()
        self._storages.clear()
        self._arguments.clear()


def _attach(arguments: CallArguments) -> None:
    """Put the arguments in the details of the call's first non-finite output."""
    for noted in filter(None, (arguments, arguments.forward)):
        # The loop's calls are joined by statistics, so an edge may lead to another view of what the call was given.
        for slot, (own, joined) in enumerate(zip(noted.inputs, noted.call.inputs, strict=False)):
            own.call, own.slot, noted.call.inputs[slot] = joined.call, joined.slot, own
    if value := next((value for value in arguments.call.outputs if value.kinds), None):
        value.details = (value.details or {}) | {"call": arguments.document()}


def _still_there(value: RecordedTensor) -> Tensor | None:
    if not value.where or not value.measurement:
        return None
    block, (offset, shape, strides, dtype) = value.where
    if (storage := block.storage()) is None or (offset + extent(shape, strides)[0]) * dtype.itemsize > storage.nbytes():
        return None
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, strides)


def _has_memory(tensor: Tensor) -> bool:
    return bool(tensor.untyped_storage().nbytes() or not tensor.numel())


def _agree(fresh: Measurement, old: Measurement) -> bool:
    """Compare by the statistics that the old one has, since an accelerator's has fewer, and another fingerprint."""
    new, known = unpack(fresh.packed)[0], unpack(old.packed)[0]
    counts = (known[name] in (new[name], UNKNOWN, SOME if new[name] else 0) for name in COUNTS)
    tolerances = {"min": 0.0, "max": 0.0, "abs_mean": 1e-5, "l2": 1e-3}
    values = (
        math.isnan(known[name]) or math.isclose(new[name], known[name], rel_tol=tolerance)
        for name, tolerance in tolerances.items()
    )
    return all(counts) and all(values)
