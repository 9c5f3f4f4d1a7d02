"""What every kind of finding tells in the same way."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from dumpline.graph.dataflow import Dataflow
from dumpline.graph.stacks import user_frame
from dumpline.model.rows import Row
from dumpline.model.verdict import Finding, Severity

MAX_NAMES = 20
"""Of the other nodes and weights that one finding lists."""
Statistics = dict[str, Any]

_SHOWN = (
    *("dtype", "shape", "count", "nan_count", "pos_inf_count", "neg_inf_count", "zero_count", "min", "max", "mean"),
    *("has_nan", "has_pos_inf", "has_neg_inf"),
)


def statistics_of(row: Row | None) -> Statistics:
    return {name: row[name] if row else None for name in _SHOWN}


def source_of(stack: str) -> str | None:
    frame = user_frame(stack)
    return str(frame) if frame else None


def source_in(graphs: Mapping[str, Dataflow], node: str) -> str | None:
    """The source line of a node, in the first of a step's graphs that has it."""
    holders = (dataflow.graph for dataflow in graphs.values() if node in dataflow.graph.positions)
    return next((source_of(graph.stacks[graph.positions[node]]) for graph in holders), None)


def to_json(evidence: Any) -> Any:
    """A field whose default is None is left out while it is None. A name's closing underscore is dropped."""
    if isinstance(evidence, list):
        return list(map(to_json, evidence))
    if not is_dataclass(evidence):
        return evidence
    values = ((field, getattr(evidence, field.name)) for field in fields(evidence))
    return {field.name.rstrip("_"): to_json(value) for field, value in values if not (value is field.default is None)}


def finding_of(
    kind: str, severity: Severity, rank: int, step: int, row: Row, source: str | None, summary: str, evidence: object
) -> Finding:
    """At the node of that row. `evidence` is a dataclass."""
    occurrence = {"occurrence": row["occurrence"]} if row["occurrence"] else {}
    return Finding(kind, severity, rank, step, row["node"], source, summary, to_json(evidence) | occurrence)


def with_spread(finding: Finding, **spread: object) -> Finding:
    return replace(finding, evidence=finding.evidence | {"spread": finding.evidence.get("spread", {}) | spread})
