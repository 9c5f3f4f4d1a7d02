"""`worker`, `status` and `retry`."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from dumpline.cli.options import Broker, Json, Store
from dumpline.cli.output import say, say_json, say_some, say_table
from dumpline.errors import BadArgument
from dumpline.model.phrases import counted, describe_status

if TYPE_CHECKING:
    from dumpline.api.cluster import RunStatus


def worker(
    concurrency: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Jobs to run at once. [default: DUMPLINE_CONCURRENCY, else one a core]"),
    ] = None,
    source_root: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DIR",
            help="A folder or s3:// prefix below which dumps may be read in place. Can be repeated. "
            "[default: DUMPLINE_SOURCE_ROOTS, else none]",
        ),
    ] = None,
    broker: Broker = None,
    store: Store = None,
) -> None:
    """Run jobs from the broker until stopped."""
    from dumpline.api.engines import broker_url

    for root in source_root or ():
        if "," in root:
            raise BadArgument(f"The source root {root} holds a comma. Repeat --source-root, or name a folder above it.")
    given = {
        "DUMPLINE_BROKER": broker_url(broker),
        "DUMPLINE_STORE": store,
        "DUMPLINE_CONCURRENCY": concurrency,
        "DUMPLINE_SOURCE_ROOTS": ",".join(source_root or ()),
    }
    # Through the environment, because any user of the machine can read a process's arguments.
    env = os.environ | {name: str(value) for name, value in given.items() if value}
    celery = ["-P", "-m", "celery", "--quiet", "--app", "dumpline_workers", "worker"]
    os.execve(sys.executable, [sys.executable, *celery], env)


def status(broker: Broker = None, store: Store = None, as_json: Json = False) -> None:
    """Show the workers, each run's jobs, and the dead letters."""
    from dumpline.api import cluster

    found = cluster.status(broker=broker, store=store)
    if as_json:
        say_json(found)
        return
    for warning in found.warnings:
        say(warning, err=True)
    say(f"{counted(len(found.workers), 'worker')}, {counted(found.queue_depth, 'job')} waiting at {found.broker}")
    if found.workers:
        say()
        rows = [(w.name, w.concurrency, w.version, w.store, ", ".join(w.source_roots) or "-") for w in found.workers]
        say_table(("worker", "concurrency", "version", "store", "source roots"), rows)
    else:
        say("No worker is alive. Start one with: dumpline worker", color="yellow")
    if found.runs:
        say()
        say_table(("run", "status", "done", "running", "waiting", "dead", "lag (s)"), map(_row_of, found.runs))
    for run in found.runs:
        _say_trouble(run, found.store)


def _row_of(run: "RunStatus") -> tuple[object, ...]:
    status = describe_status(run.status, run.faults or 0, run.warnings or 0) if run.status else "-"
    return run.run or run.id, status, run.done, run.running, run.waiting, len(run.dead_letters), round(run.lag_seconds)


def _say_trouble(run: "RunStatus", store: str) -> None:
    name, letters = run.run or run.id, run.dead_letters
    if run.run is None:
        say(f"\n{name} is not in the store {store}. It was deleted, or this is not the workers' store.", color="yellow")
    if run.stranded:
        say(f"\n{name} has unfinished work that is not queued. Queue it with: dumpline retry", color="yellow")
    if letters:
        say(f"\n{name} has {counted(len(letters), 'dead letter')}. Mend the cause, then: dumpline retry", color="red")
        say_some([f"{letter.job}: {letter.cause}" for letter in letters])


def retry(
    run: Annotated[str | None, typer.Argument(metavar="RUN", help="Only this run.")] = None,
    broker: Broker = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Requeue dead letters, and any other work that the store shows as unfinished."""
    from dumpline.api import cluster

    retried = cluster.retry(run, broker=broker, store=store)
    if as_json:
        say_json(retried)
        return
    for name, jobs in retried.requeued.items():
        say(f"Requeued {counted(jobs, 'job')} of {name}.")
    for each in retried.dropped:
        say(f"Dropped the dead letters of {each}, which is no longer in the store.")
    if not retried.requeued and not retried.dropped:
        say("There is nothing to retry.")
