"""Add to a step's record the operators that a rerun, or following the loop's code, has found inside its nodes."""

from dumpline.capture.evidence import is_birth
from dumpline.capture.step_record import RecordedNode, RecordedTensor, StepRecord

MAX_FOLLOWED = 200
MAX_PARTS = 50
_PHASES = ("Gradients/", "Recompute/")


def add_rerun(record: StepRecord, calls: list[RecordedNode], offenders: list[RecordedNode]) -> None:
    """`calls` are a rerun's, in order. They share the record's weights, and have sources of their own for the rest."""
    weights = {call.name: call for call in record.endings if call.role == "weight"}
    replaced = {call: weights[call.name] for call in calls if call.role == "weight" and call.name in weights}
    read = {value.call for call in calls for value in call.inputs}
    names: dict[str, str] = {}
    for call in calls:
        for value in call.inputs:
            value.call = replaced.get(value.call, value.call)
        if call.source and (call in replaced or call not in read):
            continue
        if call.source:
            call.role, call.attributes = "constant" if call.role == "weight" else call.role, {}
        elif inside := [one.name for one in offenders if _contains(one, call)]:
            call.attributes["part_of"] = tuple(inside[:MAX_PARTS])
        for key in ("forward", "original"):
            if key in call.attributes:
                call.attributes[key] = names.get(call.attributes[key], "")
        name, call.scope = call.name, f"Rerun/{call.scope}"
        call.name = f"Rerun/{name}" if call.source or "returned" in call.attributes else name
        call.attributes["detail"] = "rerun"
        names[name] = record.adopt(call).name


def _contains(module: RecordedNode, operator: RecordedNode) -> bool:
    outer, inner = module.attributes.get("somewhere_in") or _forward_scope(module), _forward_scope(operator)
    return module.micro_batch == operator.micro_batch and f"{inner}/".startswith(f"{outer}/")


def _forward_scope(call: RecordedNode) -> str:
    is_repeated = call.role == "gradient" or "recomputed" in call.attributes
    return call.scope.partition("/")[2] if is_repeated and call.scope.startswith(_PHASES) else call.scope


def add_followed(
    record: StepRecord,
    calls: dict[RecordedNode, int],
    forwards: dict[RecordedNode, RecordedNode],
    offenders: list[RecordedNode],
) -> list[RecordedNode]:
    """Of the loop's `calls`, add those that made the offenders' non-finite values. Return the added ones."""
    makers: dict[bytes, list[RecordedTensor]] = {}
    links: dict[RecordedTensor, RecordedTensor] = {}
    for call in calls:
        links |= {value: makers[_key(value)][-1] for value in call.inputs if _key(value) in makers}
        for value in (value for value in call.outputs if value.kinds):
            makers.setdefault(_key(value), []).append(value)
    chosen: dict[RecordedNode, list[RecordedNode]] = {}
    for offender in offenders[:MAX_PARTS]:
        made = [*offender.outputs, *(one.call.shown for one in offender.inputs[:1] if offender.kind == "update")]
        alike = (maker.call for value in made if value for maker in reversed(makers.get(_key(value), [])))
        end = next((call for call in alike if calls[call] <= offender.position), None)
        cone = _cone(end, links, forwards) if end else set()
        if end and any(is_birth(value, call.inputs) for call in cone for value in call.outputs):
            end.attributes["returned"] = True
            for call in cone:
                chosen.setdefault(call, []).append(offender)
    # A forward call whose outputs were finite is not among `calls`, and is there for the sake of its backward call.
    ordered = list(dict.fromkeys(one for call in calls if call in chosen for one in (forwards.get(call, call), call)))
    for call in ordered:
        call.micro_batch, call.attributes["part_of"] = (
            chosen[call][0].micro_batch,
            (*(one.name for one in chosen[call]),),
        )
        _add_call(record, call, links, forwards.get(call))
    return ordered


def _cone(
    end: RecordedNode, links: dict[RecordedTensor, RecordedTensor], forwards: dict[RecordedNode, RecordedNode]
) -> set[RecordedNode]:
    """Return the calls from which non-finite values came to `end`, or none if they are too many."""
    seen, waiting = {end}, [end]
    while waiting and len(seen) <= MAX_FOLLOWED:
        call = waiting.pop()
        earlier = {links[value].call for value in call.inputs if value in links} | {forwards.get(call, call)}
        waiting += earlier - seen
        seen |= earlier
    return set() if waiting else seen


def _add_call(
    record: StepRecord, call: RecordedNode, links: dict[RecordedTensor, RecordedTensor], forward: RecordedNode | None
) -> None:
    scope = {"gradient": "Gradients/loop", "optimizer": "Optimizer"}.get(call.role, "loop")
    for slot, value in enumerate(call.inputs):
        if value in links and links[value].call.position >= 0:
            call.inputs[slot] = links[value]
            continue
        source = RecordedNode(f"{scope}/argument", "Parameter", "constant", scope, call.micro_batch, call.stack, True)
        source.source, source.outputs, source.shown, source.attributes["detail"] = True, [value], value, "loop"
        value.call, value.slot = record.adopt(source), 0
    if forward:
        call.attributes["forward"] = forward.name
    call.name, call.scope, call.kind, call.attributes["detail"] = f"{scope}/{call.name}-op0", scope, "operator", "loop"
    record.adopt(call)


def _key(value: RecordedTensor) -> bytes:
    return value.measurement.packed if value.measurement and value.kinds else b""
