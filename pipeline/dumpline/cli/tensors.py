"""`tensors`."""

from typing import Annotated

import typer

import dumpline
from dumpline.cli import statistics
from dumpline.cli.options import Attempt, Json, Match, Offset, Rank, RunName, Step, Store
from dumpline.cli.output import say, say_json_rows, say_table
from dumpline.model.spans import describe, to_spans
from dumpline.model.verdict import LIGHT_CAVEAT

SHOWN_ROWS = 50


def tensors(
    run: RunName,
    step: Step = None,
    rank: Rank = None,
    match: Match = None,
    non_finite: Annotated[bool, typer.Option("--non-finite", help="Only tensors that hold NaN or Inf.")] = False,
    sort: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Such as max or nan_count, largest first. Add :asc for smallest first."),
    ] = None,
    offset: Offset = 0,
    limit: Annotated[
        int | None, typer.Option(metavar="N", help=f"The most rows. [default: {SHOWN_ROWS}; with --json, all]")
    ] = None,
    attempt: Attempt = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """List tensors with their statistics, in execution order."""
    opened, cut = dumpline.open_run(run, store=store).attempt(attempt), limit is None and not as_json
    table = opened.tensors(
        step=step,
        rank=rank,
        match=match,
        non_finite=non_finite,
        sort=sort,
        offset=offset,
        limit=SHOWN_ROWS + 1 if cut else limit,
    )
    if not table.num_rows and limit != 0:
        verdict = opened.verdict
        reach = f"{describe('rank', to_spans(verdict.ranks))} and {describe('step', to_spans(verdict.steps))}"
        left = [each.attempt for each in verdict.attempts if each.abandoned_from is not None and attempt is None]
        hint = f" For steps that a restart abandoned, give --attempt {left[-1]}." if left else ""
        hint += " A light step has no tensors." * (LIGHT_CAVEAT in verdict.caveats)
        say(f"No tensor matches. The run has {reach if verdict.steps else 'none'}.{hint}", err=True)
    if as_json:
        say_json_rows(table)
    elif table.num_rows:
        sorted_by = (sort or "").strip().lower().partition(":")[0]
        if sorted_by and table[sorted_by].null_count == table.num_rows:
            say(f"The dump gives no {sorted_by} for these tensors, so they are not sorted.", err=True)
        extra = [sorted_by] * (sorted_by in ("count", "zero_count", "negative_count", "abs_mean", "std", "l2"))
        rows = [
            [
                row["rank"],
                row["step"],
                *statistics.cells_of(row),
                *map(row.get, extra),
                statistics.tensor_of(row),
                f"{row['node']} {statistics.hits_of(row)}".strip(),
            ]
            for row in table.drop_columns("histogram").slice(0, SHOWN_ROWS if cut else None).to_pylist()
        ]
        say_table(("rank", "step", *statistics.HEADER, *extra, "tensor", "node"), rows)
        if len(rows) < table.num_rows:
            say(f"These are {SHOWN_ROWS} rows. For others, use --offset, --limit, --step, --rank or --match.", err=True)
