"""The way from a fault's cause to the loss, for people to follow."""

from typing import Any

from dumpline.diagnosis.evidence import occurrence_of
from dumpline.diagnosis.flow import Call, Flow, Value
from dumpline.diagnosis.trace import Origin

MAX_LINKS = 12
_FIELDS = ("count", "nan_count", "pos_inf_count", "neg_inf_count")


def chain_of(origin: Origin, flow: Flow) -> list[dict[str, Any]]:
    """The shortest way through non-finite tensors to the loss, else to a weight, else to the last of them.

    Where the dump has no edge, execution order stands in for one. A long chain keeps its ends.
    """
    before: dict[Value, Value | None] = {origin.value: None}
    depths, latest = {origin.value: 0}, origin.value
    makers: dict[Value, Call] = {}
    for call in flow.calls:
        if call in origin.operators or origin.value in call.outputs:
            read = [each for _, value in call.inputs for each in (value, value.follows) if each in depths]
            source = min(read, key=depths.__getitem__, default=latest)
            for value in (each for each in call.outputs if each.kinds):
                makers[value] = call
                if value is not origin.value:
                    before[value], depths[value], latest = source, depths[source] + 1, value
    forward = [each for each in depths if each.role == "activation"]
    ends = [each for each in forward if each.end == "result"]
    ends += [each for each in reversed(forward) if each.row and each.row["count"] == 1]
    ends += [value for end in ("result", "state") for value in depths if value.end == end]
    way: list[Value] = [ends[0] if ends else latest]
    while (earlier := before[way[-1]]) is not None:
        way.append(earlier)
    links = [_link(value, makers.get(value)) for value in reversed(way)]
    if (omitted := len(links) - MAX_LINKS) > 0:
        del links[MAX_LINKS // 2 : MAX_LINKS // 2 + omitted]
        links[MAX_LINKS // 2]["omitted"] = omitted
    return links


def _link(value: Value, maker: Call | None) -> dict[str, Any]:
    counts = {name: value.row[name] if value.row else None for name in _FIELDS}
    end = value.end if value.end in ("result", "state") else None
    op_type = maker.op_type if maker and end != "state" else ""
    link = {"node": value.name, "op_type": op_type, "role": value.role, **counts, "end": end, "omitted": 0}
    return link | occurrence_of(value.occurrence)
