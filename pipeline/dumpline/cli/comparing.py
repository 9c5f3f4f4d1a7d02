"""`compare`."""

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

import typer

import dumpline
from dumpline.cli.options import Json, Rank, Step, Store
from dumpline.cli.output import MAX_LISTED, say, say_gaps, say_json, say_some, say_table
from dumpline.model.phrases import counted
from dumpline.model.spans import describe, to_spans

if TYPE_CHECKING:
    from dumpline.comparison.answer import Comparison, Departure

EXIT_STATUS = {"same": 0, "different": 1, "incomplete": 3}
_COLORS = {"same": "green", "different": "red", "incomplete": "yellow"}
_MEASURES = ("error", "tolerance", "max_abs_error", "max_rel_error", "cosine")
_HEADER = ("error", "tolerance", "max abs", "max rel", "cosine")


def compare(
    run: Annotated[str, typer.Argument(metavar="RUN_A", help="A run's name, as `dumpline runs` lists it.")],
    other: Annotated[str, typer.Argument(metavar="RUN_B", help="The run to compare it with.")],
    step: Step = None,
    rank: Rank = None,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="X", help="The relative error to allow; 0 asks for equal values. [default: by type]"),
    ] = None,
    statistics: Annotated[bool, typer.Option("--statistics", help="Read no tensor file.")] = False,
    names: Annotated[
        str | None,
        typer.Option("--map", metavar="FILE", help="YAML or JSON that pairs RUN_A's modules and weights with RUN_B's."),
    ] = None,
    attempt: Annotated[int | None, typer.Option(metavar="N", help="Only this attempt of RUN_A.")] = None,
    other_attempt: Annotated[int | None, typer.Option(metavar="N", help="Only this attempt of RUN_B.")] = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Find the first operator at which two runs part, and show how the error grows.

    Exits with 0 if they are the same, 1 if they differ, 2 if it could not run, and 3 if the data is incomplete.
    """
    ours = dumpline.open_run(run, store=store).attempt(attempt)
    theirs = dumpline.open_run(other, store=store).attempt(other_attempt)
    found = dumpline.compare(ours, theirs, step=step, rank=rank, tolerance=tolerance, statistics=statistics, map=names)
    if as_json:
        say_json(found.to_dict())
    else:
        _say_comparison(found)
    raise typer.Exit(EXIT_STATUS[found.status])


def _say_comparison(found: "Comparison") -> None:
    say(f"{found.run} and {found.other_run}: {found.status}", color=_COLORS[found.status], bold=True)
    reach = f"{describe('rank', to_spans(found.ranks))}; {describe('step', to_spans(found.steps))}"
    say(f"{counted(found.pairs, 'pair')} of tensors, {found.identical:,} identical; {reach}")
    if found.first:
        _say_departure(found.first)
    rows = [row for row in found.growth.to_pylist() if row["agreement"] in ("close", "different")]
    if rows:
        say(f"\n{'How the error grows' if found.first else 'The largest errors'} on rank {rows[0]['rank']}", bold=True)
        lines = ([row["step"], *_measures(row), _remarked(row)] for row in _landmarks(rows))
        say_table(("step", *_HEADER, "tensor"), lines, indent="  ")
    _say_unmatched(found)
    say_gaps(found.problems, found.caveats)


def _say_departure(first: "Departure") -> None:
    say(f"\nFirst at rank {first.rank}, step {first.step}: {first.summary}", color="red", bold=True)
    other = first.other_node if first.other_node != first.node else None
    for name, fact in {"node": first.node or other, "against": first.node and other, "source": first.source}.items():
        if fact:
            say(f"  {name:<7} {fact}")
    tensor = first.evidence["tensor"]
    rows = [(f"input {each['slot']}", each) for each in first.evidence["inputs"][:MAX_LISTED]]
    rows += [(f"{tensor['side']} {tensor['slot']}", tensor)] * all(each["order"] != tensor["order"] for _, each in rows)
    say()
    lines = ([name, each["agreement"], *_measures(each), each.get("from") or ""] for name, each in rows)
    say_table(("tensor", "agreement", *_HEADER, "from"), lines, indent="  ")


def _landmarks(rows: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The first step's tensors at which the error doubles or first passes its tolerance, and each step's largest."""
    passed = False
    for number, (_, grouped) in enumerate(groupby(rows, key=lambda row: row["step"])):
        step = list(grouped)
        largest, record = max(step, key=lambda row: (_is_result(row), row["error"] or 0.0)), -1.0
        for row in step:
            passes = row["agreement"] == "different" and not passed
            passed |= passes
            if passes or row is largest or (not number and _is_result(row) and (row["error"] or 0.0) > 2 * record):
                record = max(record, row["error"] or 0.0)
                yield row


def _is_result(row: dict[str, Any]) -> bool:
    return bool(row["side"] == "output" and (row["op_type"] != "Parameter" or row["role"] == "weight"))


def _measures(row: dict[str, Any]) -> list[object]:
    return [None if row["mismatch"] and name == "error" else row[name] for name in _MEASURES]


def _tensor(row: dict[str, Any]) -> str:
    slot = f":input:{row['slot']}" if row["side"] == "input" else f":{row['slot']}" * bool(row["slot"])
    return f"{row['node']}{slot}"


def _remarked(row: dict[str, Any]) -> str:
    return f"{_tensor(row)} ({row['mismatch']})" if row["mismatch"] else _tensor(row)


def _say_unmatched(found: "Comparison") -> None:
    for run in dict.fromkeys((found.run, found.other_run)):
        if lone := [each for each in found.unmatched if each.run == run]:
            again = sum(each.recomputed for each in lone)
            say(f"\nOnly in {run}: {counted(len(lone), 'tensor')}{f', {again:,} recomputed' * bool(again)}", bold=True)
            ordered = sorted(lone, key=lambda each: (each.recomputed, each.side == "input"))
            say_some([_tensor({"node": each.node, "side": each.side, "slot": each.slot}) for each in ordered])
