"""`curves`."""

from typing import Annotated

import typer

import dumpline
from dumpline.cli.options import Attempt, Json, Rank, Store
from dumpline.cli.output import say, say_json_rows, say_table
from dumpline.cli.plots import MARKS, SHARED, plot
from dumpline.cli.statistics import Row

PLOTTED_POINTS = 2_000
TITLES = {"loss": "Loss", "grad_norm": "Gradient norm, before clipping", "lr": "Learning rate", "seconds": "Seconds"}


def curves(
    runs: Annotated[list[str], typer.Argument(metavar="RUN", help="One run, or several to show side by side.")],
    rank: Rank = None,
    points: Annotated[
        int | None, typer.Option(metavar="N", help="A row for all ranks, and at most so many. Spikes are kept.")
    ] = None,
    attempt: Attempt = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Plot each step's loss, gradient norm, learning rate and time."""
    import pyarrow as pa  # slow to import

    if points is None and rank is None and not as_json:
        points = PLOTTED_POINTS
    opened = [dumpline.open_run(name, store=store) for name in dict.fromkeys(runs)]
    tables = {run.name: run.curves(rank=rank, points=points, attempt=attempt) for run in opened}
    if as_json:
        say_json_rows(pa.concat_tables(tables.values()))
        return
    rows = {name: table.select(["step", *TITLES]).to_pylist() for name, table in tables.items()}
    _say_plots(list(rows.values())[: len(MARKS)])
    marks = [*MARKS, *[""] * len(rows)]
    header = ("", "run", "last step", "first loss", "lowest", "last", "highest norm", "highest lr")
    say_table(header, ([mark, name, *_cells(own)] for mark, (name, own) in zip(marks, rows.items(), strict=False)))
    if len(rows) > 1:
        say(f"{SHARED} is where runs meet." + f" Only the first {len(MARKS)} are drawn." * (len(rows) > len(MARKS)))
    if lacking := [name for name in TITLES if all(row[name] is None for own in rows.values() for row in own)]:
        say(f"No step {'' if rank is None else f'of rank {rank} '}gives: {', '.join(lacking)}.")


def _say_plots(runs: list[list[Row]]) -> None:
    steps = [row["step"] for rows in runs for row in rows]
    for name, title in TITLES.items():
        drawn = [[(row["step"], row[name]) for row in rows if row[name] is not None] for rows in runs]
        if any(drawn):
            heading, *lines = plot(title, drawn, min(steps), max(steps), linear=name == "lr")
            say(heading, bold=True)
            say("\n".join(lines) + "\n")


def _cells(rows: list[Row]) -> list[object]:
    losses, norms, rates = ([row[name] for row in rows if row[name] is not None] for name in list(TITLES)[:3])
    lowest, highest = (
        min((loss for loss in losses if loss == loss), default=None),
        [max((value for value in own if value == value), default=None) for own in (norms, rates)],
    )
    first, last = (losses[0], losses[-1]) if losses else (None, None)
    return [rows[-1]["step"] if rows else None, first, lowest, last, *highest]
