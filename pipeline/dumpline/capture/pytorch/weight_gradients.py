"""Each weight's gradient: as it accumulates, as it is synchronised, and as the optimizer gets it."""

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from dumpline.capture.pytorch.places import Place
from dumpline.capture.pytorch.scene import Scene
from dumpline.capture.pytorch.tensors import local
from dumpline.capture.pytorch.weights import Sources, Weight
from dumpline.capture.sites import NOWHERE
from dumpline.capture.tape import Call, Value


class WeightGradients:
    def __init__(self, scene: Scene, sources: Sources) -> None:
        self._scene, self._sources = scene, sources
        self.arrivals: dict[Weight, list[Value]] = {}
        """What backward has made for each weight, and has not yet been added to its gradient."""
        self.latest: dict[Weight, Value] = {}
        self._finished: set[Weight] = set()
        self._synchronised: set[Weight] = set()
        self._touched: dict[Weight, None] = {}
        self._due: set[int] = set()
        """The ids of the parameters whose gradients DDP will average in the next backward pass."""
        self._parallel, self._largest_unknown = False, -1
        self._by_storage: dict[int, list[Weight]] = {}

    def note_forward(self, place: Place) -> None:
        self._parallel |= place.parallel  # even if the job goes round the wrapper, which then reduces nothing
        if (ddp := DistributedDataParallel._get_active_ddp_module()) is not None:
            self._parallel = True
            if ddp.require_backward_grad_sync and torch.is_grad_enabled():
                self._due.update(map(id, (*ddp._module_parameters, *ddp._delay_all_reduce_params)))

    def arrive(self, weight: Weight, value: Value) -> None:
        self.arrivals.setdefault(weight, []).append(value)
        self._touched[weight] = None

    def accumulate(self, weight: Weight, gradient: Tensor) -> Call:
        """This rank's own sum, before any all-reduce. The call is not placed."""
        call = self._following(weight, "AccumulateGrad")
        self.latest[weight] = self._scene.gauge.output(call, gradient, written=weight in self.latest)
        self._scene.examine(call)
        self._touched[weight] = None
        self._synchronised.discard(weight)
        self._finished.discard(weight)
        self._by_storage.clear()
        return call

    def end_backward(self) -> None:
        for weight, call in self._sources.calls.items():
            gradient = weight.parameter.grad if call.outputs else None
            if gradient is None:
                continue
            if self._touched and id(weight.parameter) in self._due:
                self._reduced(weight, "AllReduce", gradient)
            elif weight in self._touched and weight.sharded and not self._is_latest(weight, gradient):
                self._reduced(weight, "ReduceScatter", gradient)
        if self._touched:
            self._due.clear()
        self._touched.clear()

    def note_all_reduce(self, tensor: Tensor, *, done: bool, with_node: bool) -> None:
        """The job's own call of `all_reduce`."""
        if not self._by_storage:
            for weight in self.latest:
                if weight.parameter.grad is not None:
                    self._by_storage.setdefault(_storage(weight.parameter.grad), []).append(weight)
        weights = [each for each in self._by_storage.get(_storage(tensor), ()) if _holds(tensor, each.parameter.grad)]
        self._parallel |= bool(weights)
        if not weights:
            self._largest_unknown = max(self._largest_unknown, tensor.numel())
        for weight in weights:
            self._synchronised.add(weight)
            if with_node and not self._scene.in_backward:
                self._reduced(weight, "AllReduce", weight.parameter.grad, measured=done)

    def finish(self, weights: list[Weight], *, sees_writes: bool) -> dict[Weight, Value]:
        """The gradients as they are now. Unless `sees_writes`, clipping may have mixed those that have changed."""
        scene = self._scene
        weights = [each for each in weights if each.parameter.grad is not None]
        fresh = [each for each in weights if each not in self._finished]
        found = {weight: scene.gauge.find(weight.parameter.grad) for weight in fresh}
        changed = {each for each in fresh if not sees_writes and not found[each] and each in self.latest}
        if changed:
            mixer = scene.tape.draft(
                "Gradients/loop/Rescale", "Rescale", "gradient", "Gradients/loop", NOWHERE, None, 0
            )
            for weight in filter(changed.__contains__, fresh):
                mixer.read(self.latest[weight], "inferred")
            mixer.quiet, mixed = 0, mixer.give("", ())
            scene.tape.place(mixer)
        for weight in fresh:
            if sees_writes and (known := found[weight]) and known.call.position >= 0:
                self.latest[weight] = known
            call = self._following(weight, "Gradient", turn=0)
            if weight in changed:
                call.read(mixed, "inferred")
            value = self.latest[weight] = scene.gauge.output(call, weight.parameter.grad, written=True)
            value.details = {"synchronised": self._was_synchronised(weight)}
            scene.examine(scene.tape.place(call))
        self._finished.update(fresh)
        return {weight: self.latest[weight] for weight in weights}

    def _was_synchronised(self, weight: Weight) -> bool | None:
        """Not known if the job synchronises by means that the recorder doesn't follow, or not at all."""
        if weight in self._synchronised:
            return True
        return False if self._parallel and self._largest_unknown < weight.parameter.numel() else None

    def _is_latest(self, weight: Weight, gradient: Tensor) -> bool:
        return weight in self.latest and self._scene.gauge.find(gradient) is self.latest[weight]

    def _reduced(self, weight: Weight, op_type: str, gradient: Tensor, *, measured: bool = True) -> None:
        call = self._following(weight, op_type)
        self.latest[weight] = self._scene.gauge.output(call, gradient, written=True, measured=measured)
        self._scene.tape.place(call)
        self._synchronised.add(weight)

    def _following(self, weight: Weight, op_type: str, turn: int | None = None) -> Call:
        tape, place = self._scene.tape, weight.place
        stem, scope = f"Gradients/{weight.name}/{op_type}", f"Gradients/{place.scope}"
        call = tape.draft(stem, op_type, "gradient", scope, NOWHERE, place.mark, tape.turn if turn is None else turn)
        call.attributes |= {"weight": weight.name, "sharded": weight.sharded}
        call.inputs = [*filter(None, [self.latest.get(weight)]), *self.arrivals.pop(weight, ())]
        call.quiet = 0
        return call


def _storage(tensor: Tensor) -> int:
    plain = local(tensor)
    return 0 if plain is None else int(plain.untyped_storage().data_ptr())


def _holds(whole: Tensor, part: Tensor | None) -> bool:
    outer, inner = local(whole), None if part is None else local(part)
    if outer is None or inner is None:
        return False
    return bool(0 <= inner.data_ptr() - outer.data_ptr() < outer.numel() * outer.itemsize)
