"""`replay`."""

from typing import Annotated

import typer

import dumpline
from dumpline.cli.options import Attempt, Json, RunName, Store
from dumpline.cli.output import say, say_gaps, say_json

_OUTPUT = "Also write a script that needs only PyTorch, with its tensors in FILE.pt. Neither may exist yet."


def replay(
    run: RunName,
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="FILE.py", help=_OUTPUT)] = None,
    attempt: Attempt = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Run the faulty call again on its kept inputs, in its own type and in float64."""
    found = dumpline.open_run(run, store=store).replay(output=output, attempt=attempt)
    if as_json:
        say_json(found.to_dict())
        return
    say(f"{found.node} at rank {found.rank}, step {found.step}", bold=True)
    lines = {"source": found.source, "call": found.call}
    lines |= {f"t[{number}]": described for number, described in enumerate(found.inputs)}
    lines |= {"in the job": found.recorded.text, "again": found.own.text}
    lines["in float64"] = found.float64.text if found.float64 else "could not be run"
    for label, text in lines.items():
        if text:
            say(f"  {label:<10}  {text}")
    say(f"\n{found.summary}")
    say_gaps([], found.caveats)
    if found.files:
        say(f"\nWrote {' and '.join(found.files)}.")
