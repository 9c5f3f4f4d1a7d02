"""Measure the gradients that flow between the nodes of one autograd graph."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dumpline.capture.mindspore import private
from dumpline.capture.mindspore.operators import Ran
from dumpline.capture.mindspore.tensor_tracker import Seen, TensorTracker
from dumpline.capture.step_record import MAX_CALLS, StepTooLarge

LOOK_BACK = 256
"""A node's operator is looked for among so many before that of the next node."""


@dataclass(eq=False, slots=True)
class Flow:
    """This is what passed through one node."""

    number: int
    name: str
    edges: dict[int, tuple["Flow | str", int]] = field(default_factory=dict)
    """For each input that needs a gradient, this has its node or its leaf's name, and which output it was."""
    senders: dict[int, int] = field(default_factory=dict)
    """For each output, this is the number of edges that lead to it."""
    taken: dict[int, Seen] = field(default_factory=dict)
    given: dict[int, Seen] = field(default_factory=dict)
    ran: Ran | None = None


def flows_of(roots: list[Any], hook: Callable[[Flow, Any, Any], None]) -> list[Flow]:
    """Have `hook` called after each node of the graph. Return their flows, with the latest node first."""
    flows: dict[int, Flow] = {}
    waiting: list[tuple[Any, Flow]] = []

    def flow_of(node: Any, number: int) -> Flow:
        if number not in flows:
            flows[number] = Flow(number, name if (name := node.name()).isidentifier() else "Compiled")
            waiting.append((node, flows[number]))
        return flows[number]

    for root in roots:
        flow_of(root, private.number_of(root) or 0)
    while waiting:
        if len(flows) > MAX_CALLS:
            raise StepTooLarge(f"it has over {MAX_CALLS:,} calls")
        node, flow = waiting.pop()
        node.register_hook(partial(hook, flow))
        for slot, (earlier, output) in enumerate(node.next_functions):
            if earlier is not None and (number := private.number_of(earlier)) is None:
                flow.edges[slot] = earlier.name(), 0
            elif earlier is not None and number is not None:
                flow.edges[slot] = (target := flow_of(earlier, number)), output
                target.senders[output] = target.senders.get(output, 0) + 1
    return sorted(flows.values(), key=lambda flow: -flow.number)


def match_operators(flows: list[Flow], ran: list[Ran]) -> None:
    """The mode sees an operator before its node is made, so only their names and order pair them."""
    end = len(ran)
    for flow in flows:
        if (at := next((at for at in range(end)[::-1][:LOOK_BACK] if ran[at].name == flow.name), None)) is not None:
            flow.ran, end = ran[at], at


def measure(
    tracker: TensorTracker, wanted: Callable[[Flow, int | None], bool], flow: Flow, given: Any, taken: Any
) -> None:
    """`wanted` says whether a flow's gradient for an input, or with None those of its outputs, will have a row."""
    for output, tensor in enumerate(taken):
        if tensor is not None and output not in flow.taken:
            flow.taken[output] = tracker.see(tensor, wanted=wanted(flow, None))
    for slot, (target, output) in flow.edges.items():
        if slot < len(given) and given[slot] is not None:
            seen = flow.given[slot] = tracker.see(given[slot], wanted=wanted(flow, slot))
            if isinstance(target, Flow) and target.senders[output] == 1:
                target.taken[output] = seen
            if seen.kinds and not any(other.kinds for other in flow.taken.values()):
                for output, other in flow.taken.items():
                    tracker.hold(other.measurement, taken[output])
                tracker.hold(seen.measurement, given[slot])
