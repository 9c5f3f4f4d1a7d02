"""Record each weight's gradient as it accumulates, as it is synchronised, and as the optimizer gets it."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from dumpline.capture.call_stacks import NOWHERE
from dumpline.capture.pytorch.collectives import Collective
from dumpline.capture.pytorch.parallelism import ddp_parameters
from dumpline.capture.pytorch.step_context import StepContext, with_type
from dumpline.capture.pytorch.tensors import local
from dumpline.capture.pytorch.weights import Sources, Weight
from dumpline.capture.step_record import RecordedNode, RecordedTensor
from dumpline.formats.recorded.layout import Kind


class WeightGradients:
    def __init__(self, context: StepContext, sources: Sources) -> None:
        self._context, self._sources = context, sources
        self.arrivals: dict[Weight, list[RecordedTensor]] = {}
        """Backward has made these values for each weight, and has not yet added them to its gradient."""
        self.latest: dict[Weight, RecordedTensor] = {}
        self._finished: set[Weight] = set()
        self._synchronised: set[Weight] = set()
        self._touched: dict[Weight, None] = {}
        self._due: set[int] = set()
        """These are the ids of the parameters whose gradients DDP will average in the next backward pass."""
        self._parallel, self._largest_unknown = False, -1
        self._by_storage: dict[int, list[Weight]] = {}
        self._unreduced: set[Weight] = set()
        """These weights have a gradient that FSDP has not reduced yet."""
        self._set_aside: dict[Weight, list[RecordedTensor]] = {}
        """FSDP keeps these earlier gradients apart from the one that is accumulating, and adds them as it reduces."""
        self._wrapper_reduced = False
        self._mixture: RecordedTensor | None = None
        self._mixed: set[RecordedTensor] = set()
        self.received: list[RecordedTensor] = []
        """The loop's collectives have received these since backward. The gradients may be clipped by them."""
        self._unplaced: tuple[str, ...] = ()

    def note_forward(self) -> None:
        ddp = DistributedDataParallel._get_active_ddp_module()
        self._sources.find_wrappers(ddp)
        # If the job goes round the wrapper, nothing is due, and the gradients are known to be left out.
        self._parallel |= ddp is not None or self._sources.inventory.has_ddp
        if ddp is not None and ddp.require_backward_grad_sync and torch.is_grad_enabled():
            self._due.update(map(id, ddp_parameters(ddp)))

    def note_wrapper_collective(self, collective: Collective, weight: Weight | None) -> None:
        """DDP or FSDP runs a collective, perhaps on receiving the gradient of `weight`."""
        self._wrapper_reduced |= collective.op_type in ("AllReduce", "ReduceScatter")
        if weight and weight.ddp and id(weight.parameter) not in self._due:  # its forward pass didn't show this
            peers = (peer for peer in self._sources.calls if peer.ddp is weight.ddp)
            self._due.update(id(peer.parameter) for peer in peers)

    def arrive(self, weight: Weight, value: RecordedTensor) -> None:
        self.arrivals.setdefault(weight, []).append(value)
        self._touched[weight] = None

    def accumulate(self, weight: Weight, gradient: Tensor) -> RecordedNode:
        """Return a node for this rank's own sum, before any all-reduce. The caller places it."""
        if weight.under_fsdp and weight in self.latest and not _lies_in(self.latest[weight], gradient):
            self._set_aside.setdefault(weight, []).append(self.latest.pop(weight))
        call = self._following(weight, "AccumulateGrad", "bookkeeping")
        self.latest[weight] = self._context.tracker.output(call, gradient, written=weight in self.latest)
        self._context.examine(call)
        self._touched[weight] = None
        self._synchronised.discard(weight)
        self._finished.discard(weight)
        self._by_storage.clear()
        self.received.clear()
        if weight.under_fsdp:
            self._unreduced.add(weight)
        return call

    def end_backward(self) -> None:
        if not (self._touched or (self._unreduced and self._wrapper_reduced)):
            return
        reduced: dict[Weight, str] = {}
        for weight, call in self._sources.calls.items():
            if not call.outputs or weight.parameter.grad is None:
                continue
            if self._touched and id(weight.parameter) in self._due:
                reduced[weight] = "AllReduce"
            elif self._wrapper_reduced and weight.under_fsdp and (weight in self._touched or weight in self._unreduced):
                is_divided = any(declaration.shards for declaration in weight.declarations)
                reduced[weight] = "ReduceScatter" if is_divided else "AllReduce"
        for weight in reduced:  # all at first, because gradients can share a storage
            self._context.tracker.locate(weight.parameter.grad, written=True)
        with self._context.tracker.grouped():
            for weight, op_type in reduced.items():
                self._reduced(weight, op_type, weight.reduction_group)
        if self._touched:
            self._due.clear()
        self._touched.clear()
        self._wrapper_reduced = False

    def weights_in(self, tensors: list[Tensor]) -> list[Weight]:
        """Return the weights whose gradients lie in these tensors' memory."""
        if not self._by_storage:
            for weight in self.latest:
                if weight.parameter.grad is not None:
                    self._by_storage.setdefault(_storage(weight.parameter.grad), []).append(weight)
        pairs = ((tensor, weight) for tensor in tensors for weight in self._by_storage.get(_storage(tensor), ()))
        return [weight for tensor, weight in pairs if _holds(tensor, weight.parameter.grad)]

    def note_all_reduce(self, collective: Collective) -> list[Weight]:
        """The job itself runs an all-reduce. Return the weights whose gradients it reduces in place."""
        weights = self.weights_in(collective.given) if collective.in_place else []
        self._parallel |= bool(weights)
        self._synchronised.update(weights)
        if not weights:
            self._largest_unknown = max([self._largest_unknown, *(tensor.numel() for tensor in collective.given)])
        return weights

    def reduce_in_place(self, collective: Collective, weights: list[Weight]) -> None:
        """Give each gradient a node for the job's own all-reduce, at the module level."""
        context = self._context
        for weight in [weight for weight in weights if not self._is_latest(weight, weight.parameter.grad)]:
            call = self._following(weight, "Rescale", "bookkeeping")
            for value in self.received:
                call.read(value, "inferred")
            self.latest[weight] = context.tracker.output(context.record.place(call), weight.parameter.grad)

        def conclude() -> None:
            for tensor in collective.received:
                context.tracker.locate(tensor, written=True)
            for weight in weights:
                self._reduced(weight, "AllReduce", collective.attributes["group"])

        collective.conclude = conclude

    def exchange(self, collective: Collective, weight: Weight, add_node: Callable[[RecordedNode], object]) -> None:
        """Record a collective that runs as a weight's gradient arrives, in a hook or in DTensor's addition."""
        arrived = self.arrivals.get(weight, [])
        call = self._following(weight, collective.op_type, "collective")
        call.attributes["group"] = collective.attributes["group"]

        def conclude() -> None:
            self.arrivals[weight] = [*arrived, *self._context.tracker.receive(call, collective)]
            add_node(call)

        collective.conclude = conclude

    def note_unplaced(self, collective: Collective) -> None:
        """A collective that can have no node may change the gradients."""
        self._unplaced = with_type(self._unplaced, collective.op_type)
        for tensor in collective.received:
            self._context.tracker.locate(tensor, written=True)

    def mixture(self) -> RecordedTensor:
        """Return a value with no row that stands for anything made of the gradients so far."""
        fresh = [value for value in self.latest.values() if value not in self._mixed]
        if fresh or not self._mixture:
            self._mixed.update(fresh)
            self._mixture = self._mix([*filter(None, [self._mixture]), *fresh])
        return self._mixture

    def finish(self, weights: list[Weight], *, sees_writes: bool) -> dict[Weight, RecordedTensor]:
        """Record the gradients as they are now. Unless `sees_writes`, clipping may have mixed the changed ones."""
        context = self._context
        weights = [weight for weight in weights if weight.parameter.grad is not None]
        fresh = [weight for weight in weights if weight not in self._finished]
        for weight in fresh:
            context.tracker.note_read(weight.parameter.grad)
        found = {weight: context.tracker.find(weight.parameter.grad) for weight in fresh}
        for weight in fresh:
            context.tracker.locate(weight.parameter.grad, written=True)
        accumulated = [weight for weight in fresh if weight in self.latest]
        if sees_writes:
            changed = set(accumulated if self._unplaced else ())
        else:
            changed = {weight for weight in accumulated if not self._is_unchanged(weight.parameter.grad, found[weight])}
        if changed:
            mixed = self._mix([*(self.latest[weight] for weight in fresh if weight in changed), *self.received])
            if self._unplaced:
                mixed.call.attributes["collectives"] = self._unplaced
        with context.tracker.grouped():
            for weight in fresh:
                known = found[weight]
                if known and known.call.position >= 0 and (sees_writes or known.call.kind == "collective"):
                    self.latest[weight] = known
                call = self._following(weight, "Gradient", "bookkeeping", micro_batch=0)
                call.inputs += self._set_aside.pop(weight, ())
                if weight in changed:
                    call.read(mixed, "inferred")
                value = self.latest[weight] = context.tracker.output(call, weight.parameter.grad)
                value.details = {"synchronised": self._was_synchronised(weight)}
                context.examine(context.record.place(call))
        self._finished.update(fresh)
        return {weight: self.latest[weight] for weight in weights}

    def _was_synchronised(self, weight: Weight) -> bool | None:
        """Return None if the job synchronises by means that the recorder doesn't follow, or not at all."""
        if weight in self._synchronised:
            return True
        return False if self._parallel and self._largest_unknown < weight.parameter.numel() else None

    def _is_unchanged(self, gradient: Tensor, known: RecordedTensor | None) -> bool:
        """A DTensor's version doesn't show what `_foreach_` operators do to it, so its measurements are compared."""
        if known is None or not hasattr(gradient, "placements"):
            return known is not None
        if not (known.measurement and known.measurement.packed):
            return False
        now = self._context.tracker.value(known.call, 0, gradient, measured=True, known=False).measurement
        return now is not None and now.packed == known.measurement.packed

    def _is_latest(self, weight: Weight, gradient: Tensor) -> bool:
        return weight in self.latest and self._context.tracker.find(gradient) is self.latest[weight]

    def _mix(self, values: list[RecordedTensor]) -> RecordedTensor:
        record, scope = self._context.record, "Gradients/loop"
        call = record.draft(f"{scope}/Rescale", "Rescale", "bookkeeping", "gradient", scope, NOWHERE, None, 0)
        for value in values:
            call.read(value, "inferred")
        call.quiet = 0
        return record.place(call).give("", ())

    def _reduced(self, weight: Weight, op_type: str, group: str) -> None:
        call = self._following(weight, op_type, "collective")
        call.inputs += self._set_aside.pop(weight, ())
        call.attributes["group"] = group
        self.latest[weight] = self._context.tracker.output(call, weight.parameter.grad)
        self._context.record.place(call)
        self._synchronised.add(weight)
        self._unreduced.discard(weight)

    def _following(self, weight: Weight, op_type: str, kind: Kind, micro_batch: int | None = None) -> RecordedNode:
        record, entry = self._context.record, weight.entry
        stem, scope = f"Gradients/{weight.name}/{op_type}", f"Gradients/{entry.scope}"
        call = record.draft(
            stem,
            op_type,
            kind,
            "gradient",
            scope,
            NOWHERE,
            entry.mark,
            record.micro_batch if micro_batch is None else micro_batch,
        )
        call.attributes |= {"weight": weight.name, "sharded": weight.sharded}
        call.inputs = [*filter(None, [self.latest.get(weight)]), *self.arrivals.pop(weight, ())]
        call.quiet = 0
        return call


def _storage(tensor: Tensor) -> int:
    plain = local(tensor)
    return 0 if plain is None else int(plain.untyped_storage().data_ptr())


def _lies_in(value: RecordedTensor, tensor: Tensor) -> bool:
    """True if the value was recorded in this tensor's storage."""
    plain = local(tensor)
    return plain is not None and value.where is not None and value.where[0].storage() is plain.untyped_storage()


def _holds(whole: Tensor, part: Tensor | None) -> bool:
    outer, inner = local(whole), None if part is None else local(part)
    if outer is None or inner is None:
        return False
    return bool(0 <= inner.data_ptr() - outer.data_ptr() < outer.numel() * outer.itemsize)
