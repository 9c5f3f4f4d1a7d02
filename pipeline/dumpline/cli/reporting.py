"""`report`."""

from pathlib import Path
from typing import Annotated

import typer

import dumpline
from dumpline.cli.options import Attempt, Json, RunName, Store
from dumpline.cli.output import say, say_json


def report(
    run: RunName,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="[default: RUN.html]", show_default=False)
    ] = None,
    attempt: Attempt = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Write a run's verdict, heat map and key histories as one HTML file."""
    page, file = dumpline.open_run(run, store=store).attempt(attempt).report(), output or f"{run}.html"
    Path(file).write_text(page, encoding="utf-8", errors="backslashreplace")
    if as_json:
        say_json({"run": run, "file": file})
    else:
        say(f"Wrote {file}.")
