"""`sql` and `export`."""

import itertools
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

import dumpline
from dumpline.cli.options import Attempt, Json, RunName, Store
from dumpline.cli.output import say, say_json, say_table
from dumpline.errors import BadArgument
from dumpline.model.phrases import counted

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

TEXT_ROWS = 1_000


def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="DuckDB's SQL, or - to read it from standard input.")],
    runs: Annotated[
        list[str] | None, typer.Option("--run", metavar="RUN", help="Only this run. Repeat it for more. [default: all]")
    ] = None,
    attempt: Attempt = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Query the tables runs, steps, tensors, hits, findings and nodes."""
    from dumpline.api.querying import query_with  # pyarrow is slow to import

    text = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if query == "-" else query
    if as_json:
        with tempfile.TemporaryFile("w+") as spool:  # nothing is printed of a query that fails or begins again
            query_with(lambda result: _write_json(result, spool), text, runs or None, store, attempt)
            spool.seek(0)
            shutil.copyfileobj(spool, sys.stdout)
        return
    header, rows = query_with(
        lambda result: (result.columns, list(itertools.islice(_rows(result), TEXT_ROWS + 1))),
        text,
        runs or None,
        store,
        attempt,
    )
    if header == ["explain_key", "explain_value"]:
        say("\n".join(plan for _, plan in rows))
    else:
        say_table(header, ([_cell(each) for each in row] for row in rows[:TEXT_ROWS]))
    if len(rows) > TEXT_ROWS:
        say(f"These are the first {TEXT_ROWS:,} rows. --json gives all.", err=True)


def _rows(result: "DuckDBPyRelation") -> Iterator[list[Any]]:
    """DuckDB can give every one of its types as JSON, though with bare words for non-finite numbers."""
    cells = ", ".join(f"#{at + 1}" for at in range(len(result.columns)))
    decoder = json.JSONDecoder(parse_constant=str, parse_float=_number)
    for batch in result.project(f"json_array({cells})").to_arrow_reader(TEXT_ROWS + 1):
        yield from map(decoder.decode, batch.column(0).to_pylist())


def _number(text: str) -> float | str:
    return float(text) if abs(float(text)) != float("inf") else json.dumps(float(text))


def _write_json(result: "DuckDBPyRelation", file: IO[str]) -> None:
    names: list[str] = []
    for name in result.columns:  # a join can give two columns of one name
        candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
        names.append(next(each for each in candidates if each not in names))
    file.seek(0)
    file.truncate()
    separator = "["
    for row in _rows(result):
        file.write(f"{separator}\n{json.dumps(dict(zip(names, row, strict=True)), allow_nan=False)}")
        separator = ","
    file.write("\n]\n" if separator == "," else "[]\n")


def _cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, bool | list | dict) else value


def export(
    run: RunName,
    table: Annotated[str, typer.Option(metavar="NAME", help="tensors, steps, hits, findings or nodes.")] = "tensors",
    format: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="parquet, csv, jsonl or tensorboard. [default: the file's ending, else csv]"),
    ] = None,
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="For TensorBoard, a folder. [default: standard output]",
            show_default=False,
        ),
    ] = "-",
    attempt: Attempt = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Write one table of a run as Parquet, CSV or JSON Lines, or the run for TensorBoard."""
    if output == "-" and as_json:
        raise BadArgument("--json reports on a file, so it needs -o FILE. For the rows as JSON, give --format jsonl.")
    if output == "-" and sys.stdout.isatty():
        raise BadArgument("An export is not for a terminal. Give -o FILE, or pipe it.")
    opened = dumpline.open_run(run, store=store).attempt(attempt)
    rows = opened.export(sys.stdout.buffer if output == "-" else output, table=table, format=format)
    if as_json:
        say_json({"run": run, "file": output, "rows": rows})
    elif output != "-":
        say(f"Wrote {counted(rows, 'row')} to {output}.")
