"""Overflows that the device itself recorded. Ascend can saturate in place of writing Inf, so no tensor shows them."""

from dataclasses import replace
from typing import Any

from dumpline.diagnosis.evidence import MAX_NAMES, occurrence_of, source_of, statistics_of
from dumpline.diagnosis.flow import extreme_of
from dumpline.diagnosis.reading import Reading
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep

_ADVICE = "Keep this part in float32. If it is a gradient and a loss scaler skipped the step, no harm was done"


def with_overflows(first: Finding | None, entries: list[RankStep], reading: Reading) -> Finding | None:
    """The run's first overflow, once the ranks of the next step are taken in."""
    for entry in entries:
        if nodes := [node for each in entry.summaries for node in each.overflows or ()]:
            first = first or _finding(entry, nodes, reading)
            ranks = sorted({entry.rank, *first.evidence["spread"]["ranks"]})
            first = replace(first, evidence=first.evidence | {"spread": {"ranks": ranks, "last_step": entry.step}})
    return first


def _finding(entry: RankStep, nodes: list[str], reading: Reading) -> Finding:
    named = set(nodes)
    rows = [row for row in reading.rows(entry) if row["node"] in named]
    node = rows[0]["node"] if rows else nodes[0]
    graph = next((each.graph for each in reading.graphs(entry).values() if node in each.graph.positions), None)
    source = source_of(graph.stacks[graph.positions[node]]) if graph else None
    summary = f"The device recorded an overflow in {rows[0]['op_type'] if rows else node}"
    evidence: dict[str, Any] = {"origin": "device", "certain": True, "operator": node, "advice": _ADVICE}
    evidence["spread"] = {"ranks": []}
    if outputs := [row for row in rows if (row["node"], row["side"]) == (node, "output") and row["max"] is not None]:
        largest = max(outputs, key=lambda row: abs(extreme_of(row)))
        summary += f"; its {largest['dtype']} output reaches {extreme_of(largest):g}"
        evidence["tensor"] = {"node": node, "slot": largest["slot"], "role": largest["role"]} | statistics_of(largest)
        evidence |= occurrence_of(largest["occurrence"])
    if others := [each for each in dict.fromkeys(nodes) if each != node]:
        evidence["also"] = others[:MAX_NAMES]
    return Finding("non_finite", "fault", entry.rank, entry.step, node, source, summary, evidence)
