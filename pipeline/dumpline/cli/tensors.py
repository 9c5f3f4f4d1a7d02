"""`tensors` and `history`."""

from typing import Annotated

import typer

import dumpline
from dumpline.cli import statistics
from dumpline.cli.options import Json, Offset, Rank, RunName, Step, Store
from dumpline.cli.output import cell_of, counted, say, say_json_rows, say_table
from dumpline.cli.statistics import Row
from dumpline.model.phrases import non_finite_of, type_of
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
    non_finite: Annotated[bool, typer.Option("--non-finite", help="Only tensors that hold NaN or Inf.")] = False,
    sort: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Such as max or nan_count, largest first. Add :asc for smallest first."),
    ] = None,
    offset: Offset = 0,
    limit: Annotated[
        int | None, typer.Option(metavar="N", help=f"The most rows. [default: {SHOWN_ROWS}; with --json, all]")
    ] = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """List tensors with their statistics, in execution order."""
    opened, cut = dumpline.open_run(run, store=store), limit is None and not as_json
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
            say(f"These are {SHOWN_ROWS} rows. For others, use --offset, --limit, --step, --rank or --match.", err=True)


def history(
    run: RunName,
    nodes: Annotated[
        list[str], typer.Argument(metavar="NODE...", help="Each in full, or any part that fits no other.")
    ],
    rank: Rank = None,
    scope: Annotated[bool, typer.Option("--scope", help="Take each name as a scope, and show all below it.")] = False,
    rollup: Annotated[bool, typer.Option("--rollup", help="One row for all ranks of a step.")] = False,
    points: Annotated[
        int | None, typer.Option(metavar="N", help="The most rows for a tensor. Spikes and NaN steps are kept.")
    ] = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Show nodes' tensors over the steps."""
    table = dumpline.open_run(run, store=store).history(nodes, rank=rank, scope=scope, rollup=rollup, points=points)
    if as_json:
        say_json_rows(table)
        return
    one = len(nodes) == 1 and not scope  # though a recompile may have renamed it
    named: dict[str, dict[tuple[int, str], list[Row]]] = {}
    for row in (table if rollup else table.drop_columns("histogram")).to_pylist():
        series = named.setdefault(next(iter(named), row["node"]) if one else row["node"], {})
        series.setdefault((row.get("rank", 0), f"{row['side']} {row['slot']}"), []).append(row)
    listed = [(name, *each) for name, series in named.items() for each in sorted(series.items())]
    for at, (name, (number, tensor), rows) in enumerate(listed[:SHOWN_SERIES]):
        if not at or name != listed[at - 1][0]:
            say("\n" * bool(at) + name, bold=True)
        if rollup:
            say(f"\nAll ranks, {tensor}: {rows[0]['dtype']}")
            _say_rollup(rows)
        else:
            say(f"\nRank {number}, {tensor}: {type_of(rows[0]['dtype'], rows[0]['shape'])}")
            _say_series(rows)
    if hidden := len(listed[SHOWN_SERIES:]):
        say(f"\n{counted(hidden, 'more tensor')}: use --rank, --rollup or --json.")


def _say_series(rows: list[Row]) -> None:
    spoilt = [bool(non_finite_of(row)) for row in rows]
    _say_sparklines(rows, ("max", "mean", "min"), spoilt)
    shown = _landmarks(rows, [bad or bool(row["hits"]) for bad, row in zip(spoilt, rows, strict=True)])
    columns = ("step", "min", "max", "mean", "std", "zero_count")
    cells = ([*map(row.get, columns), non_finite_of(row), ", ".join(row["hits"])] for row in shown)
    say_table((*columns[:-1], "zeros", "non-finite", "hits" * any(row["hits"] for row in rows)), cells, indent="  ")
    _say_omitted(shown, rows)


def _say_rollup(rows: list[Row]) -> None:
    spoilt = [row["non_finite_ranks"] > 0 for row in rows]
    _say_sparklines(rows, ("max_high", "mean_mean", "min_low"), spoilt)
    shown = _landmarks(rows, spoilt)
    columns = ("step", "ranks", "min_low", "max_high", "mean_mean", "l2_low", "l2_high", "non_finite_ranks")
    header = ("step", "ranks", "min", "max", "mean", "least l2", "most l2", "ranks with NaN or Inf")
    say_table(header, (list(map(row.get, columns)) for row in shown), indent="  ")
    _say_omitted(shown, rows)


def _say_sparklines(rows: list[Row], columns: tuple[str, ...], spoilt: list[bool]) -> None:
    for column in columns:
        values, name = [row[column] for row in rows], column.partition("_")[0]
        if known := [each for each in values if each is not None]:
            say(f"  {name:<4}  {statistics.sparkline(values, spoilt)}  {cell_of(min(known))} to {cell_of(max(known))}")


def _landmarks(rows: list[Row], wrong: list[bool]) -> list[Row]:
    """A long series shows its ends, and where it first goes wrong."""
    turn, ends, places = wrong.index(True) if any(wrong) else 0, SHOWN_STEPS // 3, range(len(rows))
    chosen = {*places[:ends], *places[max(0, turn - 2) : turn + 2], *places[-ends:]}
    return [rows[at] for at in sorted(chosen)] if len(rows) > SHOWN_STEPS else rows


def _say_omitted(shown: list[Row], rows: list[Row]) -> None:
    if len(shown) < len(rows):
        say(f"  {len(shown)} of {len(rows):,} rows; --json has them all")
