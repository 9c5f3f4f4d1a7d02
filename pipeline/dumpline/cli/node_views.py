"""The answer of `node`, as text or JSON."""

import json
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

from dumpline.cli import statistics
from dumpline.cli.output import say, say_json, say_table
from dumpline.model.phrases import non_finite_of

if TYPE_CHECKING:
    import pyarrow as pa

    from dumpline.graph.records import Edge, Node
    from dumpline.query.nodes import NodeReport

SHOWN = 100


def say_node(report: "NodeReport", as_json: bool) -> None:
    if as_json:
        say_json(_document(report))
        return
    say(report.name, bold=True)
    if report.node:
        _say_facts(report.node)
    _say_tensors(report)


def _document(report: "NodeReport") -> dict[str, Any]:
    def edges(ends: "tuple[Edge, ...]", tables: "tuple[pa.Table, ...]") -> list[dict[str, Any]]:
        return [{**asdict(edge), "tensors": rows.to_pylist()} for edge, rows in zip(ends, tables, strict=True)]

    document: dict[str, Any] = {"name": report.name}
    if found := report.node:
        document |= {field.name: getattr(found, field.name) for field in fields(found)}
        document |= {
            "inputs": edges(found.inputs, report.inputs),
            "consumers": edges(found.consumers, report.consumers),
        }
        for edge, origins, updated in zip(document["inputs"], report.origins, report.updated, strict=True):
            edge |= {"origins": origins, "updated": updated.to_pylist()}
        document["as_read"] = None if report.as_read is None else report.as_read.to_pylist()
        document["ran_at"] = report.ran_at
        document["path"] = [each.name for each in report.path]
    return document | {"rank": report.rank, "step": report.step, "tensors": report.tensors.to_pylist()}


def _say_facts(found: "Node") -> None:
    from dumpline.graph.export import printable, spell_types

    facts = [("type", found.type), ("graph", found.graph), ("subgraph", found.subgraph)]
    facts += [
        ("outputs", spell_types(found.outputs)),
        ("source", found.source),
        *(("stack", f"{frame}  {frame.code}") for frame in found.stack),
    ]
    facts += [
        ("attribute", f"{key} = {json.dumps(each, ensure_ascii=False)}") for key, each in found.attributes.items()
    ]
    for name, fact in facts:
        if fact:
            say(f"  {name:<9}  {printable(fact)}")


def _say_tensors(report: "NodeReport") -> None:
    found, own = report.node, report.tensors.to_pylist()
    lines: list[tuple[str, str, dict[str, Any] | None]] = []

    def add(title: str, edge: "Edge", table: "pa.Table", origins: tuple[str, ...] = ()) -> None:
        name = (edge.name or "(not in the file)") + " (control)" * edge.control + " (inferred)" * edge.inferred
        if len(origins) == 1 and origins[0] != edge.name:
            name = f"{origins[0]} (through {edge.type})"
        lines.extend((title, name, row) for row in table.to_pylist() or [None])

    if found:
        for edge, table, origins, updated in zip(
            found.inputs, report.inputs, report.origins, report.updated, strict=True
        ):
            add(f"input {edge.position}", edge, table, origins)
            if any(map(non_finite_of, updated.to_pylist())) and not any(map(non_finite_of, table.to_pylist())):
                add("after update", edge, updated, origins)
    if report.as_read is None:
        lines += [(statistics.tensor_of(row), "", row) for row in own if not found or row["side"] != "input"]
    else:
        lines += [
            ("as read", "", row)
            for row in report.as_read.to_pylist()
            if (row["node"], row["step"]) != (report.name, report.step)
        ]
        lines += [("after update", "", row) for row in own]
    if found:
        for edge, table in zip(found.consumers, report.consumers, strict=True):
            add("feeds", edge, table)

    say()
    if any(row for _, _, row in lines):
        say(f"Rank {report.rank}, step {report.step}")
        blank = [""] + [None] * (len(statistics.HEADER) - 2) + [""]
        rows = (
            [title, *(statistics.cells_of(row) if row else blank), f"{name} {statistics.hits_of(row or {})}".strip()]
            for title, name, row in lines[:SHOWN]
        )
        say_table(("tensor", *statistics.HEADER, "node"), rows, "  ")
    elif lines:
        say_table(("edge", "node"), (line[:2] for line in lines[:SHOWN]), "  ")
    if unlisted := len(lines[SHOWN:]):
        say(f"  and {unlisted:,} more, which --json lists")
    if report.ran_at is not None:
        say(f"Its graph did not run at step {report.step}. It first ran at step {report.ran_at}.")
    elif not own and report.step is not None:
        say(f"Rank {report.rank} has no tensors of it at step {report.step}.")
