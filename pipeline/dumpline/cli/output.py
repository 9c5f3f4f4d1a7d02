"""Text and JSON on standard output."""

import dataclasses
import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import typer

from dumpline.model.phrases import counted

if TYPE_CHECKING:
    import pyarrow as pa

    from dumpline.model.verdict import Problem

MAX_LISTED = 10
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Names come from files, and must not be able to steer the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "", *, color: str | None = None, bold: bool = False, err: bool = False) -> None:
    typer.echo(typer.style(plain(text), fg=color, bold=bold) if color or bold else plain(text), err=err)


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Columns of numbers are set to the right."""
    listed = list(rows)
    cells = [[plain(cell_of(each)).replace("\n", "\\n") for each in row] for row in [header, *listed]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    right = [not any(isinstance(row[at], str) for row in listed) for at in range(len(header))]
    for number, row in enumerate(cells):
        fitted = (c.rjust(w) if r else c.ljust(w) for c, w, r in zip(row, widths, right, strict=True))
        say((indent + "  ".join(fitted)).rstrip(), bold=not number)


def say_some(lines: Sequence[str]) -> None:
    for line in lines[:MAX_LISTED]:
        say(f"  {line}")
    if unlisted := len(lines[MAX_LISTED:]):
        say(f"  and {unlisted:,} more, which --json lists")


def say_gaps(problems: Sequence["Problem"], caveats: Sequence[str]) -> None:
    """What an answer could not take into account."""
    if problems:
        say(f"\n{counted(len(problems), 'problem')} with the data", color="yellow", bold=True)
        say_some([f"{problem.path} {problem.reason}" for problem in problems])
    for caveat in caveats:
        say(f"\nCaveat: {caveat}")


def cell_of(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def say_json(document: object) -> None:
    sys.stdout.write(json.dumps(_strict(document), indent=2, allow_nan=False) + "\n")


def say_json_rows(table: "pa.Table") -> None:
    """A list, with a row on each line."""
    separator = ""
    sys.stdout.write("[")
    for batch in table.to_batches(1_000):
        for row in batch.to_pylist():
            try:
                line = json.dumps(row, allow_nan=False)
            except ValueError:
                line = json.dumps(_strict(row))
            sys.stdout.write(f"{separator}\n{line}")
            separator = ","
    sys.stdout.write("\n]\n" if separator else "]\n")


def _strict(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if dataclasses.is_dataclass(value):
        return {field.name: _strict(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return _strict(value._asdict())
    if isinstance(value, dict):
        return {key: _strict(each) for key, each in value.items()}
    return [_strict(each) for each in value] if isinstance(value, list | tuple) else value
