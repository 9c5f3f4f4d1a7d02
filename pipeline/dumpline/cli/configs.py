"""`config new` and `config check`."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

import dumpline
from dumpline.cli.options import Json, Store
from dumpline.cli.output import say, say_json, say_table
from dumpline.errors import BadArgument
from dumpline.model.phrases import counted

if TYPE_CHECKING:
    from dumpline.config.review import Remark
    from dumpline.query.forecast import Forecast

HAS_MISTAKES = 1
MAX_REMARKS = 50
_SIDES = {"both": 0, "inputs": 1, "outputs": 2}
_COLORS = {"error": "red", "warning": "yellow"}

Device = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="CPU, GPU or Ascend. [default: what fails on only some of them is a note]"),
]


def new(
    preset: Annotated[str, typer.Option(metavar="NAME", help="sync, async, kernels, statistics or overflow.")] = "sync",
    path: Annotated[str, typer.Option(metavar="FOLDER", help="Where MindSpore is to write the dump.")] = "dump",
    net_name: Annotated[str, typer.Option(metavar="NAME", help="Names a folder in the dump.")] = "Net",
    iteration: Annotated[str, typer.Option(metavar="STEPS", help="all, or steps and ranges such as '0|5-8'.")] = "all",
    kernel: Annotated[
        list[str] | None,
        typer.Option(metavar="ENTRY", help="A type, a full name or name-regex(...) to dump. It can be repeated."),
    ] = None,
    sides: Annotated[str, typer.Option(metavar="WHICH", help="both, inputs or outputs.")] = "both",
    device: Device = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="[default: standard output]")
    ] = None,
    store: Annotated[str | None, typer.Option(hidden=True)] = None,  # every command takes it
    as_json: Json = False,
) -> None:
    """Write a dump config, unless check would find a mistake in it."""
    from dumpline.config.review import device_named, review

    if (input_output := _SIDES.get(sides.strip().lower())) is None:
        raise BadArgument(f"--sides takes {', '.join(_SIDES)}, not {sides!r}.")
    settings: dict[str, Any] = {"net_name": net_name, "input_output": input_output, "kernels": kernel or []}
    steps = iteration.replace(" ", "").replace(",", "|").lower()
    folder = os.path.abspath(os.path.expanduser(path))
    config = dumpline.DumpConfig.preset(preset, path=folder, iteration=steps, **settings)
    remarks = review(config.to_dict(), device_named(device) if device else None)[1]
    if mistakes := [str(each) for each in remarks if each.severity != "note"]:
        raise BadArgument("\n".join(mistakes))
    _list(remarks, err=True)
    if output:
        config.save(output)
        by_hand = f"MINDSPORE_DUMP_CONFIG={os.path.abspath(output)}"
        say(f"Wrote {output}. Give it as config to a Recorder or a Dumper, or for MindSpore set {by_hand}", err=True)
    if as_json or not output:
        sys.stdout.write(config.to_json())


def check(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A dump config.")],
    device: Device = None,
    run: Annotated[
        str | None, typer.Option(metavar="NAME", help="An earlier run of the network, to predict the dump from.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=0, help="The most operators to list.")] = 20,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Find what MindSpore would refuse or get wrong.

    Exits with 0 if there is nothing, 1 if there is, and 2 if the file cannot be read as a config.
    """
    from dumpline.api.configs import check_config

    report = check_config(file, device, run, store)
    if as_json:
        say_json(report)
    else:
        mistakes = sum(each.severity != "note" for each in report.remarks)
        found = counted(mistakes, "mistake") if mistakes else "no mistakes"
        say(f"{file}: {found}{f' on {report.device}' * bool(report.device)}.", bold=True)
        _list(report.remarks)
        if report.forecast:
            _predict(report.forecast, limit)
    if not report.ok:
        raise typer.Exit(HAS_MISTAKES)


def _list(remarks: "list[Remark]", err: bool = False) -> None:
    for each in remarks[:MAX_REMARKS]:
        say(f"{each.severity}: {each}", color=_COLORS.get(each.severity), err=err)
    if more := len(remarks[MAX_REMARKS:]):
        say(f"{more:,} more. --json lists them all.", err=err)


def _predict(made: "Forecast", limit: int) -> None:
    say(
        f"\nBy rank {made.rank}, step {made.step}, it selects {len(made.operators):,} of {made.of_operators:,} "
        f"operators and parameters: {counted(made.tensors_per_step, 'tensor')}, {_size(made.bytes_per_step)} per step."
    )
    ranks = counted(made.ranks, "rank")
    if made.steps is None:
        say(f"With {ranks}, that is {_size(made.bytes_per_step * made.ranks * 1_000)} for every 1,000 steps.")
    else:
        total = _size(made.bytes_per_step * made.ranks * made.steps)
        say(f"With {ranks} and {counted(made.steps, 'step')}, that is {total}.")
    if shown := made.operators[:limit]:
        say_table(("bytes", "tensors", "node"), [(each.bytes, each.tensors, each.node) for each in shown])
    if more := len(made.operators[limit:]):
        say(f"{more:,} more. --limit or --json shows them.")


def _size(size: int) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return counted(size, "byte")


COMMANDS: list[Callable[..., None]] = [new, check]
