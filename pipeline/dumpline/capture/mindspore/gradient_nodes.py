"""Make the nodes of a backward pass from its flows, for each operator or for each call of a cell."""

from collections.abc import Callable, Mapping

from dumpline.capture.call_stacks import NOWHERE
from dumpline.capture.mindspore.backward_pass import Flow
from dumpline.capture.mindspore.step_context import StepContext, operator_label
from dumpline.capture.mindspore.tensor_tracker import Seen
from dumpline.capture.step_record import RecordedNode, RecordedTensor

Arrivals = list[tuple[str, RecordedTensor]]
"""These are the gradients that have reached leaves, each with its leaf's name."""
_Shares = dict[tuple[Flow | str, int], list[RecordedTensor]]


def add_operators(
    context: StepContext, flows: list[Flow], owners: Mapping[int, RecordedNode], *, records_all: bool
) -> tuple[Arrivals, dict[tuple[Flow, int], RecordedTensor]]:
    """Also return the value that each flow gave for each input. `owners` place the nodes that match no operator."""
    shares: _Shares = {}
    given, first, near = {}, len(context.record.calls), None
    for flow in flows:
        near = flow if flow.ran else near
        if not flow.given or not (
            records_all or any(seen.kinds for seen in (*flow.taken.values(), *flow.given.values()))
        ):
            continue
        call = _draft_operator(context, flow, owners.get(flow.number), near)
        _read_shares(context, call, flow, shares, _source_for)
        call.inputs += _read_forward(context, call, flow)
        context.record.place(call)
        for slot, seen in flow.given.items():
            value = given[flow, slot] = seen.given_by(call)
            shares.setdefault(flow.edges[slot], []).append(value)
    if not records_all:
        context.details.update(context.record.calls[first:])
    return _arrivals(shares), given


def add_cells(
    context: StepContext,
    flows: list[Flow],
    owners: Mapping[int, RecordedNode],
    explained: Mapping[tuple[Flow, int], RecordedTensor],
) -> Arrivals:
    """`explained` has the operators' values, where they have nodes."""
    groups: dict[RecordedNode, list[Flow]] = {}
    for flow in (flow for flow in flows if flow.number in owners and flow.given):
        groups.setdefault(owners[flow.number], []).append(flow)
    shares: _Shares = {}
    for forward in sorted(groups, key=lambda call: -call.position):
        call = context.record.mirror(forward, "Backward", f"{forward.op_type}Grad", "module")
        for flow in groups[forward]:
            _read_shares(context, call, flow, shares, _seed_for)
        call.quiet = len(call.inputs)
        for flow in groups[forward]:
            for slot, seen in sorted(flow.given.items()):
                target, output = flow.edges[slot]
                if isinstance(target, str) or owners.get(target.number) is not forward:
                    shares.setdefault((target, output), []).append(seen.given_by(call))
                    if seen.kinds and (flow, slot) in explained:
                        call.connect(explained[flow, slot])
        context.record.place(call)
    return _arrivals(shares)


def _arrivals(shares: _Shares) -> Arrivals:
    return [(target, value) for (target, _), values in shares.items() if isinstance(target, str) for value in values]


def _draft_operator(context: StepContext, flow: Flow, owner: RecordedNode | None, near: Flow | None) -> RecordedNode:
    """With no operator of its own, a node has the place of its cell, or else of the operator that followed it."""
    record, op_type = context.record, f"{flow.name}Grad"
    ran = flow.ran or (None if owner or not near else near.ran)
    if ran:
        name, scope, stack, mark = ran.visit.name, ran.visit.scope, ran.stack, ran.visit.mark
    elif owner:
        name, scope, stack, mark = owner.name.rpartition("/")[0], owner.scope, owner.stack, owner.wanted or None
    else:
        name, scope, stack, mark = "loop", "loop", NOWHERE, None
    stem, scope = f"Gradients/{name}/{operator_label(op_type)}", f"Gradients/{scope}"
    call = record.draft(stem, op_type, "operator", "gradient", scope, stack, mark, record.micro_batch)
    call.attributes["operator"] = f"mindspore.{op_type}"
    if flow.ran and flow.ran.call:
        call.attributes["forward"] = flow.ran.call.name
    elif owner and not flow.ran:
        call.attributes["forward"] = owner.name
    return call


def _read_forward(context: StepContext, call: RecordedNode, flow: Flow) -> list[RecordedTensor]:
    """Return the forward call's inputs. Those that have no node are shown only where a fault begins."""
    if flow.ran and flow.ran.call:
        return list(flow.ran.call.inputs)
    if any(seen.kinds for seen in flow.taken.values()):
        return []
    values = []
    for target, output in flow.edges.values():
        while isinstance(target, Flow) and target.name == "Contiguous" and target.edges:
            target, output = target.edges[0]
        if isinstance(target, Flow) and target.ran and output < len(target.ran.outputs):
            seen, visit = target.ran.outputs[output], target.ran.visit
            known = context.tracker.find(seen)
            values.append(
                known or context.source(f"{visit.name}/tensor", "activation", visit.scope, call.stack, True, seen)
            )
    return values


def _read_shares(
    context: StepContext,
    call: RecordedNode,
    flow: Flow,
    shares: _Shares,
    lacking: Callable[[StepContext, RecordedNode, Flow, Seen], RecordedTensor | None],
) -> None:
    """Let a call read the gradients of a flow's outputs. `lacking` stands in for one that no node has given."""
    for output, seen in sorted(flow.taken.items()):
        values = shares.pop((flow, output), [])
        if 1 < len(values) == flow.senders[output]:
            total = _bookkeeping(context, call, "Sum", "AddN")
            total.inputs, total.quiet = values, 0
            values = [seen.given_by(context.record.place(total))]
        call.inputs += values or filter(None, [lacking(context, call, flow, seen)])


def _seed_for(context: StepContext, call: RecordedNode, flow: Flow, seen: Seen) -> RecordedTensor | None:
    return None if flow.senders else seen.given_by(context.record.place(_bookkeeping(context, call, "Seed", "Seed")))


def _source_for(context: StepContext, call: RecordedNode, flow: Flow, seen: Seen) -> RecordedTensor | None:
    return context.source("Gradients/tensor", "gradient", "Gradients", call.stack, call.wanted or None, seen)


def _bookkeeping(context: StepContext, reader: RecordedNode, suffix: str, op_type: str) -> RecordedNode:
    stem = reader.name.rpartition("-op")[0].removesuffix("Backward") + suffix
    mark, micro_batch = reader.wanted or None, reader.micro_batch
    return context.record.draft(stem, op_type, "bookkeeping", "gradient", reader.scope, reader.stack, mark, micro_batch)
