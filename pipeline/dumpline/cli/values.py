"""`value`."""

from typing import Annotated, Any

import typer

import dumpline
from dumpline.cli.options import Attempt, Json, RunName, Store
from dumpline.errors import BadArgument

_TENSOR = "A node's name, or any part that fits no other. Add :1 for another output, or :input:0 for an input."


def _number(help: str) -> Any:
    return typer.Option(metavar="N", help=help)


def value(
    run: RunName,
    tensor: Annotated[str, typer.Argument(metavar="TENSOR", help=_TENSOR)],
    step: Annotated[int, _number("The step.")],
    rank: Annotated[int | None, _number("The rank. [default: the lowest that has the node]")] = None,
    occurrence: Annotated[
        int | None, _number("Which turn of a loop, or micro-batch, from 0. [default: the first with values]")
    ] = None,
    index: Annotated[
        str | None, typer.Option("--slice", metavar="TEXT", help="Only these elements, such as '[0, 2:5, :]'.")
    ] = None,
    non_finite: Annotated[bool, typer.Option("--non-finite", help="List where it holds NaN or Inf.")] = False,
    extremes: Annotated[
        bool, typer.Option("--extremes", help="List where it is lowest, highest and nearest 0.")
    ] = False,
    other_step: Annotated[int | None, _number("Subtract the same tensor at this step.")] = None,
    other_rank: Annotated[int | None, _number("Subtract the same tensor on this rank.")] = None,
    other_run: Annotated[str | None, typer.Option(metavar="RUN", help="Subtract the same tensor of this run.")] = None,
    other_attempt: Annotated[int | None, _number("Subtract the same tensor of this attempt.")] = None,
    rtol: Annotated[float, typer.Option(metavar="X", help="The relative tolerance of a difference.")] = 1e-5,
    atol: Annotated[float, typer.Option(metavar="X", help="The absolute tolerance of a difference.")] = 1e-8,
    limit: Annotated[int, _number("The most non-finite or differing elements to list.")] = 20,
    save: Annotated[str | None, typer.Option(metavar="FILE", help="Write it as a .npy file.")] = None,
    attempt: Attempt = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Show a tensor's values, its non-finite elements or its difference from another, or save it."""
    from dumpline.cli.value_views import View  # NumPy is slow to import, and most commands don't need it

    diff = any(each is not None for each in (other_step, other_rank, other_run, other_attempt))
    if non_finite + extremes + diff + (save is not None) > 1:
        raise BadArgument("Give only one of --non-finite, --extremes, --save and the --other options.")
    opened = dumpline.open_run(run, store=store).attempt(attempt)
    found = opened.value(tensor, step=step, rank=rank, occurrence=occurrence)
    view = View(found, index, as_json)
    if non_finite:
        view.non_finite(limit)
    elif extremes:
        view.extremes()
    elif diff:
        second = opened if other_run is None else dumpline.open_run(other_run, store=store)
        other = second.value(
            found, step=step if other_step is None else other_step, rank=other_rank, attempt=other_attempt
        )
        view.difference(other, rtol, atol, limit)
    elif save is not None:
        view.save(save)
    else:
        view.values()
