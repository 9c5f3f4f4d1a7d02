"""Where a compiled training graph has its loss, its learning rate and its gradients before clipping."""

import math
from functools import lru_cache
from typing import NamedTuple

from dumpline.graph.dataflow import Dataflow, Value
from dumpline.model.operators import Operator, mindspore_operator
from dumpline.model.tensors import is_float

_RATE_SLOTS = {
    1: "applygradientdescent applyproximalgradientdescent",
    2: """applyadagrad applyadagradv2 applyaddsign applykerasmomentum applymomentum applypowersign
        applyproximaladagrad sgd""",
    3: "adamweightdecay applyadadelta applyrmsprop fusedcastadamweightdecay lamb",
    4: "applyadamax applyftrl",
    5: "adam applyadam applycenteredrmsprop",
    6: "adamw applyadamwithamsgrad applyadamwithamsgradv2",
}
RATE_SLOT = {name: slot for slot, names in _RATE_SLOTS.items() for name in names.split()}
"""Which input of an optimizer's operator is the learning rate."""
_RESCALES = ("mul", "muls", "div", "divs", "allreduce")


class Training(NamedTuple):
    loss: Value | None
    rate: Value | None
    gradients: list[Value]
    """One for each weight that is updated, or none if any could not be traced."""


@lru_cache(maxsize=16)
def training_of(flow: Dataflow) -> Training:
    if "gradient" not in flow.roles:
        return Training(None, None, [])
    updates = [node for node, taken in flow.updates.items() if 0 in taken and "updates" in _operator(flow, node).traits]
    rates = (
        value
        for node in updates
        for slot, value in flow.feeds(node)
        if slot == RATE_SLOT.get(_operator(flow, node).name)
    )
    gradients = [_gradient(flow, node) for node in updates]
    traced = [] if None in gradients else [_unscaled(flow, value) for value in gradients if value]
    return Training(_loss(flow), next(rates, None), traced)


def _loss(flow: Dataflow) -> Value | None:
    """A training step returns it before any other number of the forward pass."""
    for node, slot in (value for result in flow.graph.results for value in flow.sources(result)):
        is_number = _size(flow, (node, slot)) == 1 and is_float(flow.graph.outputs[node][slot].dtype)
        if is_number and flow.computes(node) and flow.roles[node] == "activation":
            return node, slot
    return None


def _gradient(flow: Dataflow, update: int) -> Value | None:
    """The one result of the backward pass that reaches the update through tensors of the weight's size."""
    size, found = _size(flow, (flow.updates[update][0], 0)), set[Value]()
    waiting, seen = [update], {update}
    while waiting and size:
        for _, (node, slot) in flow.feeds(waiting.pop()):
            if _size(flow, (node, slot)) != size or not flow.computes(node):
                continue
            if flow.roles[node] == "gradient" and not _is_expanded_product(flow, node):
                found.add((node, slot))
            elif node not in seen:
                seen.add(node)
                waiting.append(node)
    return found.pop() if len(found) == 1 else None


def _is_expanded_product(flow: Dataflow, node: int) -> bool:
    """It has lost its scope, and is a gradient only by what it reads. So it may be a part of clipping."""
    return flow.graph.names[node].startswith("Expand/") and _operator(flow, node).name in _RESCALES


def _unscaled(flow: Dataflow, value: Value) -> Value:
    """Follows it through the ranks' mean and the loss scale. Clipping reads it in another way, or a second time."""
    while True:
        readers = {reader for slot, reader, _ in flow.consumers.get(value[0], ()) if slot == value[1]}
        readers = {reader for reader in readers if "overflow_check" not in _operator(flow, reader).traits}
        if len(readers) != 1 or (reader := readers.pop()) <= value[0]:
            return value
        operator = _operator(flow, reader)
        is_rescaled = operator.name in _RESCALES or "passes_on" in operator.traits
        if not is_rescaled or _size(flow, (reader, 0)) != _size(flow, value):
            return value
        value = reader, 0


def _operator(flow: Dataflow, node: int) -> Operator:
    return mindspore_operator(flow.graph.op_types[node])


def _size(flow: Dataflow, value: Value) -> int | None:
    outputs = flow.graph.outputs[value[0]]
    shape = outputs[value[1]].shape if value[1] < len(outputs) else None
    return None if shape is None else math.prod(shape)
