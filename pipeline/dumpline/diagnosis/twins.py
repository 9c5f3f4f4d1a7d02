"""Which forward call each backward call of a graph belongs to."""

from dumpline.diagnosis.flow import Call, Flow, details_of

_FLAT = str.maketrans("/.", "__")


def pair_twins(flow: Flow) -> None:
    """Only for those that gave something non-finite. A recording says which; MindSpore's names give scope and type."""
    named: dict[str, Call] = {}
    by_scope: dict[str, list[Call]] = {}
    for call in flow.calls:
        flat = call.node.translate(_FLAT)
        if call.role == "activation":
            named[call.node] = call
            scope = flat.rpartition(f"{call.op_type}-op")[0]
            by_scope.setdefault(f"Gradients_{scope}Grad_{call.op_type}_", []).append(call)
        elif call.role == "gradient" and (bad := next((each for each in call.outputs if each.kinds), None)):
            alike = by_scope.get(flat.rpartition(f"{call.op_type}-op")[0], [])
            call.forward = named.get(details_of(bad.row).get("forward", "")) or _sharing(call, alike)


def _sharing(backward: Call, alike: list[Call]) -> Call | None:
    read = {value for _, value in backward.inputs}
    sharing = [each for each in alike if not read.isdisjoint([*(value for _, value in each.inputs), *each.outputs])]
    return (sharing or alike)[0] if len(sharing or alike) == 1 else None
