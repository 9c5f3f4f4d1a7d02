"""`tensors` and `history`."""

from typing import Annotated

import typer

import dumpline
from dumpline.cli import statistics
from dumpline.cli.options import Json, NodeName, Rank, RunName, Step, Store
from dumpline.cli.output import cell_of, counted, say, say_json_rows, say_table
from dumpline.cli.statistics import Row
from dumpline.model.spans import describe, to_spans

SHOWN_ROWS = 50
SHOWN_SERIES = 16
SHOWN_STEPS = 12


def tensors(
    run: RunName,
    step: Step = None,
    rank: Rank = None,
    match: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Part of the node's name, in any case; * and ? are wildcards.")
    ] = None,
    sort: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Such as max or nan_count, largest first. Add :asc for smallest first."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", help=f"The most rows. [default: {SHOWN_ROWS}; with --json, all]")
    ] = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """List tensors with their statistics, in execution order."""
    opened, cut = dumpline.open_run(run, store=store), limit is None and not as_json
    table = opened.tensors(step=step, rank=rank, match=match, sort=sort, limit=SHOWN_ROWS + 1 if cut else limit)
    if not table.num_rows and limit != 0:
        verdict = opened.verdict
        reach = f"{describe('rank', to_spans(verdict.ranks))} and {describe('step', to_spans(verdict.steps))}"
        say(f"No tensor matches. The run has {reach if verdict.steps else 'none'}.", err=True)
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
            say(f"These are the first {SHOWN_ROWS}. For others, use --limit, --step, --rank or --match.", err=True)


def history(run: RunName, node: NodeName, rank: Rank = None, store: Store = None, as_json: Json = False) -> None:
    """Show a node's tensors over the steps."""
    table = dumpline.open_run(run, store=store).history(node, rank=rank)
    if as_json:
        say_json_rows(table)
        return
    series: dict[tuple[int, str], list[Row]] = {}
    for row in table.drop_columns("histogram").to_pylist():
        series.setdefault((row["rank"], f"{row['side']} {row['slot']}"), []).append(row)
    say(table["node"][0].as_py(), bold=True)
    for (number, tensor), rows in sorted(series.items())[:SHOWN_SERIES]:
        say(f"\nRank {number}, {tensor}: {statistics.type_of(rows[0]['dtype'], rows[0]['shape'])}")
        _say_series(rows)
    if hidden := len(list(series)[SHOWN_SERIES:]):
        say(f"\n{counted(hidden, 'more tensor')}: choose a --rank, or use --json.")


def _say_series(rows: list[Row]) -> None:
    spoilt = [bool(statistics.non_finite_of(row)) for row in rows]
    for name in ("max", "mean", "min"):
        values = [row[name] for row in rows]
        if known := [each for each in values if each is not None]:
            say(f"  {name:<4}  {statistics.sparkline(values, spoilt)}  {cell_of(min(known))} to {cell_of(max(known))}")
    # A long series shows its ends, and where it first goes wrong.
    turn = next((at for at, row in enumerate(rows) if spoilt[at] or row["hits"]), 0)
    ends = SHOWN_STEPS // 3
    shown = list(range(len(rows)))
    if len(rows) > SHOWN_STEPS:
        shown = sorted({*shown[:ends], *shown[max(0, turn - 2) : turn + 2], *shown[-ends:]})
    columns = ("step", "min", "max", "mean", "std", "zero_count")
    cells = (
        [*map(rows[at].get, columns), statistics.non_finite_of(rows[at]), ", ".join(rows[at]["hits"])] for at in shown
    )
    say_table((*columns[:-1], "zeros", "non-finite", "hits" * any(row["hits"] for row in rows)), cells, indent="  ")
    if len(shown) < len(rows):
        say(f"  {len(shown)} of {len(rows):,} rows; --json has them all")
