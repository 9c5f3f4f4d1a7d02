"""Give a light step that has gone wrong the nodes from which a rerun and the diagnosis can work."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dumpline.capture.call_stacks import NOWHERE
from dumpline.capture.pytorch.blocks import layers_of
from dumpline.capture.pytorch.closer_look import FINITE_WITHOUT_STATE
from dumpline.capture.pytorch.grouped import Reduced, norms_of
from dumpline.capture.pytorch.light_step import LightCall, LightStep, Result
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.parallelism import is_distributed
from dumpline.capture.pytorch.step import Step
from dumpline.capture.pytorch.step_context import Visit
from dumpline.capture.pytorch.summary import Summary
from dumpline.capture.pytorch.tally import BackwardPass
from dumpline.capture.pytorch.tensors import named_tensors
from dumpline.capture.pytorch.weights import Weight
from dumpline.capture.step_record import Measurement, RecordedNode, RecordedTensor
from dumpline.formats.recorded.layout import DID_NOT_REPEAT
from dumpline.model.tensors import NAN, NEG_INF, POS_INF


class LightFaults:
    """A block's node says only that its result is the first that was not finite. Its inputs were not measured."""

    def __init__(self, light: LightStep, step: Step) -> None:
        self._light, self._step, self._context = light, step, step.context
        self._outputs: dict[int, list[RecordedTensor]] = {}
        """These are each micro-batch's results and losses."""
        self._backward: RecordedNode | None = None

    def add_nodes(self) -> None:
        light, step = self._light, self._step
        step.busy, step.held = light.busy, light.held
        for call in light.calls:
            self._add_forward(call)
        for loss in light.tally.losses:
            node = self._draft(None, "Loss", loss.micro_batch, loss.stack)
            node.inputs = list(self._outputs.get(loss.micro_batch, ()))
            node.wanted = node.result = node.attributes["loss"] = node.attributes["loop"] = True
            self._outputs.setdefault(loss.micro_batch, []).append(self._place(node, loss.tensor))
        for value in (value for values in self._outputs.values() for value in values if not light.tally.passes):
            value.call.result = True
        if first := next((one for one in light.tally.passes if not _is_finite(one.norms)), None):
            self._add_backward(first)
        if not step.gradients.latest:
            self._add_rescaling()

    def note_rerun(self) -> None:
        """Gradients that are finite when the model alone computes them have their NaN from the loss or another rank."""
        if not (node := self._backward) or node.attributes.get("rerun") not in (DID_NOT_REPEAT, FINITE_WITHOUT_STATE):
            return
        if any(id(weight.parameter) in self._light.held.read_by_loop for weight in self._step.weights):
            stack = next((loss.stack for loss in self._light.tally.losses), node.stack)
            loss = self._draft(None, "LossBackward", node.micro_batch, stack, "gradient")
            node.name, node.op_type, node.scope, node.stack = loss.name, "LossGrad", loss.scope, stack
            del node.attributes["rerun"], node.attributes["somewhere_in"]
            node.attributes["loop"] = True
        elif is_distributed():
            _make_collective(node, "AllReduce")

    def _add_forward(self, call: LightCall) -> None:
        micro_batch, stack, kinds = call.held.micro_batch, call.held.stack, call.kinds()
        self._context.record.micro_batch = micro_batch
        own = [at for at, result in enumerate(call.results) if result.entry is call.entry]
        inputs = self._inputs(call)
        first = own[0] if own else len(kinds)
        while first and kinds[first - 1] > NEG_INF and any(kinds[at] for at in own):
            first -= 1
        self._add_finite(call, [at for at in range(first) if not kinds[at]] if any(kinds) else [], "activation")
        self._add_exchanges([call] if any(kinds) else [], "activation")
        if own and first < own[0]:
            block = self._draft_module(call, call.results[first].entry, inputs)
            inputs = [self._give(self._context.record.place(block), call.results[first], kinds[first])]
        node = self._draft_module(call, call.entry, inputs)
        self._context.record.place(node).stack = self._context.call_stacks.inside(call.entry.code, stack)
        self._outputs.setdefault(micro_batch, []).extend(self._give(node, call.results[at], kinds[at]) for at in own)

    def _inputs(self, call: LightCall) -> list[RecordedTensor]:
        held, entry = call.held, call.entry
        if held.arguments is None or not held.is_intact:
            return []
        inputs = []
        for name, tensor in named_tensors(entry.named_arguments(*held.arguments)):
            if not tensor.requires_grad:
                inputs.append(self._context.model_input(name, held.stack, entry.mark, tensor))
                continue
            node = self._draft(None, "Functional", held.micro_batch, held.stack)
            node.inputs, node.attributes["loop"] = list(self._outputs.get(held.micro_batch, ())), True
            if self._step.root.is_pipeline or (is_distributed() and not node.inputs):
                _make_collective(node, "Receive")
            inputs.append(self._place(node, tensor))
        return inputs

    def _add_backward(self, backward: BackwardPass) -> None:
        pairs = zip(backward.weights, backward.norms.numbers(), strict=True)
        non_finite = [weight for weight, norm in pairs if not math.isfinite(norm) and weight.parameter.grad is not None]
        if not non_finite:
            return
        entries = {weight.entry for weight in non_finite}
        calls = [call for call in self._light.calls if not entries.isdisjoint(call.entry.walk())]
        local = next((call for call in calls if not all(map(_is_finite, call.gradients.values()))), None)
        calls = [call for call in calls if call.held.micro_batch == backward.micro_batch] or calls
        call = local or (calls[-1] if calls else None)
        whole = call.entry if call else self._step.root
        blocks = (block for block in reversed(layers_of(whole)) if not entries.isdisjoint(block.walk()))
        entry = self._first_to_fail(local) if local else next(blocks, whole)

        self._add_exchanges(self._light.calls, "gradient")

        stack = self._context.call_stacks.inside(entry.code, call.held.stack if call else NOWHERE)
        micro_batch = call.held.micro_batch if call else backward.micro_batch
        node = self._backward = self._draft(entry, f"{entry.label}Backward", micro_batch, stack, "gradient")
        node.op_type, node.attributes["somewhere_in"] = f"{entry.label}Grad", whole.scope
        outputs = [value for values in self._outputs.values() for value in values]
        node.inputs = [*self._seeds(call, outputs), *(value for value in outputs if value.kinds > NEG_INF)]
        reductions = () if local else tuple(dict.fromkeys(filter(None, map(_reduction_of, non_finite))))
        has_given = any(one.in_backward and not _is_finite(one.given) for one in self._light.exchanges)
        is_clean = call and call.gradients and not has_given and not any(value.kinds for value in node.inputs)
        if is_clean and reductions:
            _make_collective(node, reductions[0])
        else:
            node.inputs.append(self._unmeasured(node))
            self._note_collectives(node, entry, reductions)
        inside = set(entry.walk())
        weight = next((weight for weight in reversed(non_finite) if weight.entry in inside), non_finite[-1])
        self._pass_to_weights(self._place(node, weight.parameter.grad))

    def _first_to_fail(self, call: LightCall) -> ModuleEntry:
        """Return the last block that got a finite gradient, in the order of the backward pass."""
        latest = max(at for at, norms in call.gradients.items() if not _is_finite(norms))
        finite = sorted((at for at in call.gradients if at > latest), reverse=True)
        self._add_finite(call, finite[:-1], "gradient")
        return call.results[finite[-1]].entry if finite else call.entry

    def _add_finite(self, call: LightCall, positions: list[int], role: Any) -> None:
        """Add the blocks that came through well, which shows how far each rank got."""
        for result in (call.results[at] for at in positions if call.results[at].entry is not call.entry):
            label = result.entry.label + "Backward" * (role == "gradient")
            node = self._draft(result.entry, label, call.held.micro_batch, call.held.stack, role)
            self._give(self._context.record.place(node), result, 0)

    def _add_exchanges(self, calls: list[LightCall], role: Any) -> None:
        """Add the collectives to which this rank gave finite values. The rank at fault has the fewest."""
        for exchange in self._light.exchanges:
            if exchange.call in calls and exchange.in_backward == (role == "gradient") and _is_finite(exchange.given):
                held = exchange.call.held
                node = self._draft(exchange.entry, f"{exchange.op_type}Input", held.micro_batch, held.stack, role)
                norms = torch.tensor(exchange.given.numbers().sum(), device="cpu")
                self._place(node, norms).call.kind = "bookkeeping"

    def _note_collectives(self, node: RecordedNode, entry: ModuleEntry, reductions: tuple[str, ...] = ()) -> None:
        """Name the block's collectives to which this rank gave finite values, and which may have brought others."""
        own = [one for one in self._light.exchanges if (one.entry, one.in_backward) == (entry, node.role == "gradient")]
        if types := (*dict.fromkeys((*(one.op_type for one in own if _is_finite(one.given)), *reductions)),):
            node.attributes["collectives"] = types

    def _add_rescaling(self) -> None:
        """The gradients were finite after backward. If they no longer are, the loop has changed them."""
        gradients = [weight.parameter.grad for weight in self._step.weights]
        if (non_finite := np.flatnonzero(~np.isfinite(norms_of(gradients).numbers()))).size:
            node = self._draft(None, "Functional", 0, NOWHERE, "gradient")
            node.inputs, node.attributes["loop"] = [self._unmeasured(node)], True
            if is_distributed():
                _make_collective(node, "AllReduce")
            self._pass_to_weights(self._place(node, gradients[non_finite[0]]))

    def _pass_to_weights(self, gradient: RecordedTensor) -> None:
        self._step.gradients.latest |= dict.fromkeys(self._step.weights, gradient)

    def _seeds(self, call: LightCall | None, outputs: list[RecordedTensor]) -> list[RecordedTensor]:
        seeds = []
        for seed in call.held.seeds.values() if call else ():
            if call and seed is not None:
                node = self._draft(None, "LossBackward", call.held.micro_batch, call.held.stack, "gradient")
                node.inputs, node.op_type, node.attributes["loop"] = list(outputs), "LossGrad", True
                if is_distributed() and not self._light.tally.losses:
                    _make_collective(node, "Receive")
                seeds.append(self._place(node, seed))
        return seeds

    def _draft(
        self, entry: ModuleEntry | None, label: str, micro_batch: int, stack: int, role: Any = "activation"
    ) -> RecordedNode:
        self._context.record.micro_batch = micro_batch
        node = self._context.draft(Visit(entry), label, label, "module", stack, role)
        node.quiet = 0
        return node

    def _draft_module(self, call: LightCall, entry: ModuleEntry, inputs: list[RecordedTensor]) -> RecordedNode:
        stack = self._context.call_stacks.inside(entry.code, call.held.stack)
        node = self._draft(entry, entry.label, call.held.micro_batch, stack)
        node.attributes["somewhere_in"] = call.entry.scope
        weights = self._step.weights_as_read(entry) if any(call.kinds()) else []
        node.inputs, node.quiet = [*inputs, *weights], len(inputs) + len(weights)
        if entry is not call.entry:
            node.inputs.append(self._unmeasured(node))
        self._note_collectives(node, entry)
        return node

    def _unmeasured(self, reader: RecordedNode) -> RecordedTensor:
        record = self._context.record
        name = f"{reader.name.rpartition('/')[0]}/tensor"
        return record.source(name, reader.role, reader.scope, reader.stack, None, reader.micro_batch).give(
            "float32", ()
        )

    def _place(self, node: RecordedNode, tensor: Tensor) -> RecordedTensor:
        return self._context.tracker.output(self._context.record.place(node), tensor)

    def _give(self, node: RecordedNode, result: Result, kind: int) -> RecordedTensor:
        value = node.give(str(result.dtype).removeprefix("torch."), result.shape)
        value.measurement = _known_only_as(kind, result.dtype, math.prod(result.shape))
        return value


def _make_collective(node: RecordedNode, op_type: str) -> None:
    node.name = f"{node.name.rpartition('/')[0]}/{op_type}-op{node.name.rpartition('-op')[2]}"
    node.op_type, node.kind, node.inputs, node.attributes = op_type, "collective", [], {}


def _reduction_of(weight: Weight) -> str:
    """Return the type of the collective in which DDP or FSDP reduces its gradient, if either does."""
    if any(declaration.shards for declaration in weight.declarations):
        return "ReduceScatter"
    return "AllReduce" if weight.ddp or weight.under_fsdp else ""


def _is_finite(norms: Reduced) -> bool:
    return bool(np.isfinite(norms.numbers()).all())


def _known_only_as(kind: int, dtype: torch.dtype, count: int) -> Measurement:
    low, high = -math.inf if kind == NEG_INF else math.nan, math.inf if kind == POS_INF else math.nan
    norms = np.array([math.nan] * (kind == NAN))
    return Measurement(Summary(dtype, count, 1, np.array([low]), np.array([high]), norms, False, b"").packed())
