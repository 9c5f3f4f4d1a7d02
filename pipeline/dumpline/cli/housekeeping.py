"""`delete`, `prune`, `copy` and `verify`."""

from typing import Annotated

import typer

import dumpline
from dumpline.cli.options import Broker, Json, RunName, Store
from dumpline.cli.output import say, say_json
from dumpline.model.phrases import counted
from dumpline.model.spans import describe, to_spans

DAMAGED = 3
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would go, and change nothing.")]


def delete(
    runs: Annotated[list[str] | None, typer.Argument(metavar="RUN", help="[default: any that is old]")] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only runs that have not changed for this long: 12h, 30d, 8w.")
    ] = None,
    dry_run: DryRun = False,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Remove runs from the store, by name or by age. The dumps themselves stay."""
    names = dumpline.delete(runs or None, older_than=older_than, dry_run=dry_run, store=store)
    if as_json:
        say_json({"deleted": names})
        return
    for name in names:
        say(f"{'Would delete' if dry_run else 'Deleted'} {name}.")
    if not names:
        say(f"No run to delete is older than {older_than}.")


def prune(
    run: RunName,
    keep: Annotated[int, typer.Option(metavar="N", help="Dumped steps to keep on each side of a finding.")] = 2,
    dry_run: DryRun = False,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Drop a run's uploaded tensors, and keep its statistics and the steps around its findings."""
    done = dumpline.open_run(run, store=store).prune(keep=keep, dry_run=dry_run)
    if as_json:
        say_json(done)
        return
    if done.pruned_steps:
        steps = describe("step", to_spans(done.pruned_steps))
        say(f"{'Would drop' if dry_run else 'Dropped'} the values of {steps}: {counted(done.freed_bytes, 'byte')}.")
    else:
        say("Nothing to prune." if done.kept_steps else "Nothing to prune: the store holds no tensor file of this run.")
    if done.kept_steps:
        say(f"The values of {describe('step', to_spans(done.kept_steps))} stay.")


def copy(
    run: RunName,
    to: Annotated[str, typer.Option(metavar="URL", help="The other store: a folder, redis://... or s3://...")],
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Copy a run, with its uploaded files, to another store."""
    from dumpline.api.stores import open_store

    dumpline.open_run(run, store=store).copy(to)
    url = open_store(to).blobs.url  # with no password
    if as_json:
        say_json({"run": run, "store": url})
    else:
        say(f"Copied {run} to {url}.")


def verify(
    run: RunName,
    repair: Annotated[bool, typer.Option("--repair", help="Make again what derives from other objects.")] = False,
    store: Store = None,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Read every object of a run, and name those that are damaged or missing."""
    found = dumpline.verify(run, repair=repair, store=store, broker=broker)
    if as_json:
        say_json(found)
    else:
        for key in found.repaired:
            say(f"Repaired {key}")
        for problem in found.problems:
            say(f"{problem.path} {problem.reason}")
        unsound = f"{len(found.problems):,} damaged or missing" if found.problems else "all sound"
        say(f"{run}: {counted(found.objects, 'object')}, {unsound}.", bold=True)
        if found.problems and all(each.reason.endswith("repaired") for each in found.problems):
            say("Add --repair to make them again.")
        elif found.problems:
            say("Restore them from a copy, or delete the run and analyze its dump again.")
    if found.problems:
        raise typer.Exit(DAMAGED)
