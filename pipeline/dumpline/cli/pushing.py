"""`push`, `watch` and `finish`."""

import contextlib
import signal
from typing import TYPE_CHECKING, Annotated

import typer

import dumpline
from dumpline.cli.options import Broker, DumpPath, Json, RunName, Store, Tags, Upload, Watchpoints
from dumpline.cli.output import say, say_json
from dumpline.cli.verdicts import say_status
from dumpline.errors import DumplineError
from dumpline.model.phrases import counted
from dumpline.model.tags import parse_tags

if TYPE_CHECKING:
    from dumpline.api.pushing import Delivery

Into = Annotated[str, typer.Option(metavar="NAME", help="The run to add to. It is made if there is none.")]
Ranks = Annotated[
    int | None, typer.Option(metavar="N", help="How many ranks the whole job has, so that a missing one is noticed.")
]


def push(
    path: DumpPath,
    run: Into,
    tags: Tags = None,
    watchpoints: Watchpoints = None,
    ranks: Ranks = None,
    upload: Upload = None,
    more: Annotated[bool, typer.Option("--more", help="These ranks will write further steps.")] = False,
    broker: Broker = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Enqueue what is new in a dump for the workers."""
    delivery = dumpline.push(
        path,
        run=run,
        watchpoints=watchpoints,
        store=store,
        broker=broker,
        ranks=ranks,
        upload=upload,
        more=more,
        tags=parse_tags(tags or ()),
    )
    _answer(delivery, as_json)


def watch(
    path: DumpPath,
    run: Into,
    tags: Tags = None,
    watchpoints: Watchpoints = None,
    ranks: Ranks = None,
    upload: Upload = None,
    idle: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Take the job to have ended once nothing has changed for this long."),
    ] = None,
    max_backlog: Annotated[
        int, typer.Option(metavar="N", help="Slow down while this many of the run's jobs are waiting.")
    ] = 1_000,
    broker: Broker = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Follow a running job, until its run is finished.

    Each step is pushed once it is whole. With no broker, it is measured here.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    delivery = dumpline.watch(
        path,
        run=run,
        watchpoints=watchpoints,
        store=store,
        broker=broker,
        ranks=ranks,
        upload=upload,
        idle=idle,
        max_backlog=max_backlog,
        tags=parse_tags(tags or ()),
    )
    _answer(delivery, as_json)
    if not as_json:
        with contextlib.suppress(DumplineError):  # the steps were sent, even if the run cannot be read now
            verdict = dumpline.open_run(run, store=store).verdict
            say_status(verdict, suffix="" if verdict.finished else " so far")


def finish(run: RunName, broker: Broker = None, store: Store = None, as_json: Json = False) -> None:
    """Declare that a run's job has ended."""
    dumpline.finish(run, store=store, broker=broker)
    if as_json:
        say_json({"finished": [run]})
    else:
        say(f"Finished {run}.")


def _answer(delivery: "Delivery", as_json: bool) -> None:
    if as_json:
        say_json(delivery)
        return
    size = f"{counted(delivery.files, 'file')}, {delivery.bytes / 1e6:,.1f} MB"
    how = f", {delivery.uploaded_bytes / 1e6:,.1f} MB uploaded" * bool(delivery.uploaded_bytes)
    unchanged = f"; {delivery.unchanged:,} unchanged" * bool(delivery.unchanged)
    say(f"{delivery.run}: sent {counted(delivery.steps, 'rank-step')} ({size}{how}){unchanged}.")
