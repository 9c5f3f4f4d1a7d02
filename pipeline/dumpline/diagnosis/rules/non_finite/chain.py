"""The way from a fault's cause to the loss, for people to follow."""

from dataclasses import dataclass, replace

from dumpline.diagnosis.rules.non_finite.origins import Origin
from dumpline.graph.step import Call, StepGraph, Value

MAX_LINKS = 12


@dataclass(frozen=True, slots=True)
class Link:
    node: str
    op_type: str
    role: str
    count: int | None
    nan_count: int | None
    pos_inf_count: int | None
    neg_inf_count: int | None
    end: str | None
    omitted: int = 0
    """The number of links that were left out before it."""
    occurrence: int | None = None


def chain_of(origin: Origin, graph: StepGraph, exact: Origin | None) -> list[Link]:
    """The shortest way through non-finite tensors to the loss, else to a weight, else to the last of them.

    Where the dump has no edge, execution order stands in for one. A long chain keeps its ends. `exact` is the operator
    inside the origin's call, if that is known.
    """
    before: dict[Value, Value | None] = {origin.value: None}
    depths, latest = {origin.value: 0}, origin.value
    makers: dict[Value, Call] = {}
    for call in graph.calls:
        if (call in origin.calls and not call.facts.detail) or origin.value in call.outputs:
            read = [one for value in call.read for one in (value, value.follows) if one in depths]
            source = min(read, key=depths.__getitem__, default=latest)
            for value in (value for value in call.outputs if value.non_finite):
                makers[value] = call
                if value is not origin.value:
                    before[value], depths[value], latest = source, depths[source] + 1, value
    way = [_end(list(depths)) or latest]
    while (earlier := before[way[-1]]) is not None:
        way.append(earlier)
    links = [_link(value, makers.get(value)) for value in reversed(way)]
    if exact:
        links.insert(0, replace(_link(exact.value, exact.call), end=None))
    if (omitted := len(links) - MAX_LINKS) > 0:
        del links[MAX_LINKS // 2 : MAX_LINKS // 2 + omitted]
        links[MAX_LINKS // 2] = replace(links[MAX_LINKS // 2], omitted=omitted)
    return links


def _end(reached: list[Value]) -> Value | None:
    forward = [value for value in reached if value.role == "activation"]
    ends = [value for value in forward if value.fate == "result"]
    ends += [value for value in reversed(forward) if value.row and value.row["count"] == 1]
    ends += [value for fate in ("result", "state") for value in reached if value.fate == fate]
    return next(iter(ends), None)


def _link(value: Value, maker: Call | None) -> Link:
    row = value.row or {}
    counts = row.get("count"), row.get("nan_count"), row.get("pos_inf_count"), row.get("neg_inf_count")
    end = value.fate if value.fate in ("result", "state") else None
    op_type = maker.op_type if maker and end != "state" else ""
    return Link(value.name, op_type, value.role, *counts, end, occurrence=value.occurrence or None)
