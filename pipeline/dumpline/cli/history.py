"""`history`."""

from typing import Annotated

import typer

import dumpline
from dumpline.cli import statistics
from dumpline.cli.options import Attempt, Json, Rank, RunName, Store
from dumpline.cli.output import cell_of, say, say_json_rows, say_table
from dumpline.cli.statistics import Row
from dumpline.model.phrases import counted, non_finite_of, type_of

SHOWN_SERIES = 16
SHOWN_STEPS = 12


def history(
    run: RunName,
    nodes: Annotated[list[str], typer.Argument(metavar="NODE", help="Each in full, or any part that fits no other.")],
    rank: Rank = None,
    scope: Annotated[bool, typer.Option("--scope", help="Take each name as a scope, and show all below it.")] = False,
    rollup: Annotated[bool, typer.Option("--rollup", help="One row for all ranks of a step.")] = False,
    points: Annotated[
        int | None, typer.Option(metavar="N", help="The most rows for a tensor. Spikes and NaN steps are kept.")
    ] = None,
    attempt: Attempt = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Show nodes' tensors over the steps."""
    table = (
        dumpline.open_run(run, store=store)
        .attempt(attempt)
        .history(nodes, rank=rank, scope=scope, rollup=rollup, points=points)
    )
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
    if nodes == ["loss"] and not scope:
        say("\ndumpline curves gives the whole loss of every step.")


def _say_series(rows: list[Row]) -> None:
    non_finite = [bool(non_finite_of(row)) for row in rows]
    _say_sparklines(rows, ("max", "mean", "min"), non_finite)
    shown = _landmarks(rows, [bad or bool(row["hits"]) for bad, row in zip(non_finite, rows, strict=True)])
    columns = ("step", "min", "max", "mean", "std", "zero_count")
    cells = ([*map(row.get, columns), non_finite_of(row), ", ".join(row["hits"])] for row in shown)
    say_table((*columns[:-1], "zeros", "non-finite", "hits" * any(row["hits"] for row in rows)), cells, indent="  ")
    _say_omitted(shown, rows)


def _say_rollup(rows: list[Row]) -> None:
    non_finite = [row["non_finite_ranks"] > 0 for row in rows]
    _say_sparklines(rows, ("max_high", "mean_mean", "min_low"), non_finite)
    shown = _landmarks(rows, non_finite)
    columns = ("step", "ranks", "min_low", "max_high", "mean_mean", "l2_low", "l2_high", "non_finite_ranks")
    header = ("step", "ranks", "min", "max", "mean", "least l2", "most l2", "ranks with NaN or Inf")
    say_table(header, (list(map(row.get, columns)) for row in shown), indent="  ")
    _say_omitted(shown, rows)


def _say_sparklines(rows: list[Row], columns: tuple[str, ...], non_finite: list[bool]) -> None:
    for column in columns:
        values, name = [row[column] for row in rows], column.partition("_")[0]
        if known := [each for each in values if each is not None]:
            say(
                f"  {name:<4}  {statistics.sparkline(values, non_finite)}  {cell_of(min(known))} to "
                f"{cell_of(max(known))}"
            )


def _landmarks(rows: list[Row], wrong: list[bool]) -> list[Row]:
    """A long series shows its ends, and where it first goes wrong."""
    turn, ends, places = wrong.index(True) if any(wrong) else 0, SHOWN_STEPS // 3, range(len(rows))
    chosen = {*places[:ends], *places[max(0, turn - 2) : turn + 2], *places[-ends:]}
    return [rows[at] for at in sorted(chosen)] if len(rows) > SHOWN_STEPS else rows


def _say_omitted(shown: list[Row], rows: list[Row]) -> None:
    if len(shown) < len(rows):
        say(f"  {len(shown)} of {len(rows):,} rows; --json has them all")
