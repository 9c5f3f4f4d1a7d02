"""`check`, `watchpoints` and `hits`."""

from typing import Annotated, Any

import typer

import dumpline
from dumpline.cli import statistics
from dumpline.cli.options import (
    Attempt,
    Broker,
    Concurrency,
    Json,
    Match,
    Offset,
    Rank,
    RunName,
    Step,
    Store,
    Watchpoints,
)
from dumpline.cli.output import say, say_json, say_json_rows, say_table
from dumpline.cli.verdicts import answer
from dumpline.errors import BadArgument
from dumpline.model.phrases import counted

SHOWN_ROWS = 50


def check(
    run: RunName,
    watchpoints: Watchpoints = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Drop this watchpoint and its hits. Can be repeated.")
    ] = None,
    store: Store = None,
    broker: Broker = None,
    concurrency: Concurrency = None,
    as_json: Json = False,
) -> None:
    """Add, change or remove a stored run's watchpoints, and print its verdict.

    Exits as analyze does.
    """
    if watchpoints is None and not remove:
        raise BadArgument("Give --watchpoints FILE, --watchpoints recommended or --remove NAME.")
    checked = dumpline.check(
        run, watchpoints, remove=remove or (), store=store, broker=broker, concurrency=concurrency, progress=True
    )
    answer(checked.verdict, as_json)


def watchpoints(run: RunName, store: Store = None, as_json: Json = False) -> None:
    """List a run's watchpoints, and the findings that it has turned off."""
    opened = dumpline.open_run(run, store=store)
    listed = opened.watchpoints()
    if as_json:
        say_json(listed)
        return
    if listed:
        columns = ("name", "condition", "severity", "selected", "hits", "unchecked", "state")
        say_table(columns, ([getattr(each, name) for name in columns] for each in listed))
    else:
        say("The run has no watchpoints. Add some with dumpline check.", err=True)
    if entries := opened.ignore_list():
        say()
        rows = ([entry.kind, ", ".join(entry.nodes) or "(all)", entry.reason or None] for entry in entries)
        say_table(("ignored kind", "nodes", "reason"), rows)


def hits(
    run: RunName,
    watchpoint: Annotated[str | None, typer.Option(metavar="NAME", help="Only this watchpoint.")] = None,
    match: Match = None,
    rank: Rank = None,
    step: Step = None,
    group: Annotated[
        bool | None,
        typer.Option("--group/--each", help="Give a repeated hit once, or at each step. [default: with --json, each]"),
    ] = None,
    unchecked: Annotated[bool, typer.Option("--unchecked", help="List what could not be checked, and why.")] = False,
    offset: Offset = 0,
    limit: Annotated[
        int | None, typer.Option(metavar="N", help=f"The most rows. [default: {SHOWN_ROWS}; with --json, all]")
    ] = None,
    attempt: Attempt = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """List watchpoint hits, with the threshold and the actual value."""
    opened, cut = dumpline.open_run(run, store=store).attempt(attempt), limit is None and not as_json
    table = opened.hits(
        watchpoint=watchpoint,
        match=match,
        rank=rank,
        step=step,
        group=not as_json if group is None else group,
        unchecked=unchecked,
        offset=offset,
        limit=SHOWN_ROWS + 1 if cut else limit,
    )
    listed = [each for each in opened.watchpoints() if watchpoint in (None, each.name)]
    if as_json:
        say_json_rows(table)
    elif rows := table.slice(0, SHOWN_ROWS if cut else None).to_pylist():
        found = ("reason",) if unchecked else ("parameter", "threshold", "actual")
        cells = ([row["watchpoint"], row["rank"], _steps(row), *map(row.get, found), *_tensor(row)] for row in rows)
        say_table(("watchpoint", "rank", "steps", *found, "tensor", "node"), cells)
        if len(rows) < table.num_rows:
            say(f"These are {SHOWN_ROWS} rows. For others, use --offset, --limit or a filter.", err=True)
    if not listed:
        say("The run has no watchpoints. Add some with dumpline check.", err=True)
    elif not table.num_rows and limit != 0:
        if total := sum(each.unchecked if unchecked else each.hits for each in listed):
            whole = counted(total, "unchecked tensor" if unchecked else "hit")
            say(f"No row fits these filters and this offset. The whole run has {whole}.", err=True)
        elif any(each.state in ("queued", "checking") for each in listed):
            say("None so far: the check is not done.", err=True)
        else:
            say("Nothing went unchecked." if unchecked else "No hits.", err=True)
    if not unchecked and (skipped := sum(each.unchecked for each in listed)):
        say(f"In the whole run, {counted(skipped, 'check')} could not be made: see --unchecked.", err=True)


def _steps(row: dict[str, Any]) -> str:
    if row.get("count", 1) > 1:
        return f"{_repeats(row['step'], row['last_step'], row['step_count'])} ({row['count']:,}x)"
    skipped = row["previous_step"] is not None and row["previous_step"] < row["step"] - 1
    return f"{row['step']}" + f" (since {row['previous_step']})" * skipped


def _repeats(first: int, last: int, steps: int) -> str:
    """A range stands for every step in it."""
    if steps == last - first + 1:
        return f"{first}-{last}" if last > first else str(first)
    return f"{first}, {last}" if steps == 2 else f"{steps:,} steps from {first} to {last}"


def _tensor(row: dict[str, Any]) -> tuple[str, str]:
    return ("", "(all)") if row["node"] is None else (statistics.tensor_of(row), row["node"])
