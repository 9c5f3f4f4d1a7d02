"""`node`."""

import dumpline
from dumpline.cli import statistics
from dumpline.cli.options import Json, NodeName, Rank, RunName, Step, Store
from dumpline.cli.output import say, say_json, say_table


def node(
    run: RunName, node: NodeName, rank: Rank = None, step: Step = None, store: Store = None, as_json: Json = False
) -> None:
    """Show a node: its source line, edges and tensors."""
    from dataclasses import fields

    from dumpline.query.graphs import node_report

    report = dumpline.open_run(run, store=store)._read(lambda snapshot: node_report(snapshot, node, rank, step))
    found, rows = report.node, report.tensors.to_pylist()
    if as_json:
        details = {field.name: getattr(found, field.name) for field in fields(found)} if found else {}
        say_json({"name": report.name, **details, "rank": report.rank, "step": report.step, "tensors": rows})
        return
    say(report.name, bold=True)
    if found:
        outputs = ", ".join(statistics.type_of(*each) for each in found.outputs)
        facts = [("type", found.type), ("source", found.source), ("outputs", outputs)]
        facts += [(f"input {edge.position}", edge.name) for edge in found.inputs]
        facts += [("feeds", edge.name) for edge in found.consumers]
        for name, fact in facts:
            if fact:
                say(f"  {name:<8} {fact}")
    if rows:
        say(f"\nRank {report.rank}, step {report.step}")
        say_table(
            ("tensor", *statistics.HEADER), ([statistics.tensor_of(r), *statistics.cells_of(r)] for r in rows), "  "
        )
    else:
        say(f"\nRank {report.rank} has no tensors of it{'' if step is None else f' at step {step}'}.")
