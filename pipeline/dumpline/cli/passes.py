"""`passes`."""

import json
from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

import typer

import dumpline
from dumpline.cli.graphs import OneRank, OperatorType, SourceLine
from dumpline.cli.options import Attempt, Json, RunName, Store
from dumpline.cli.output import say, say_json, say_table
from dumpline.errors import BadArgument
from dumpline.model.phrases import counted

if TYPE_CHECKING:
    from dumpline.graph.diff import Diff
    from dumpline.query.passes import Passes, Sighting

SHOWN_CHANGES = 50
"""Of each kind."""
SHOWN_MATCHES = 3


def passes(
    run: RunName,
    stage: Annotated[
        str | None, typer.Argument(metavar="STAGE", help="Show what this stage added, removed and changed.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="STAGE", help="[default: the last earlier stage of the same graph]")
    ] = None,
    text: Annotated[str | None, typer.Option(metavar="TEXT", help="Part of an operator's name, in any case.")] = None,
    op_type: OperatorType = None,
    source: SourceLine = None,
    rank: OneRank = None,
    attempt: Attempt = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """List the compiler's saved stages, or show what one changed.

    With --text, --type or --source, show the stages at which such operators appear and vanish, and STAGE too.
    """
    tracing = (text, op_type, source) != (None, None, None)
    if tracing and against is not None:
        raise BadArgument("--text, --type and --source look at every stage, so leave out --against.")
    if against is not None and stage is None:
        raise BadArgument("--against needs a STAGE to compare.")
    saved = dumpline.open_run(run, store=store).attempt(attempt).passes(rank=rank)
    if tracing:
        (say_json if as_json else _say_sightings)(saved.trace(text or "", type=op_type, source=source, stage=stage))
    elif stage is not None:
        (say_json if as_json else _say_diff)(saved.diff(stage, against))
    elif as_json:
        say_json({"stages": saved.stages, "files": _total(saved), "skipped": saved.skipped})
    else:
        _say_stages(saved)


def _total(saved: "Passes") -> dict[str, int]:
    return Counter(kind for stage in saved.stages for kind in Counter(stage.files).elements())


def _say_stages(saved: "Passes") -> None:
    def spell(files: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {kind}" for kind, count in files.items())

    rows = ([each.operators, each.subgraphs, spell(each.files), each.name] for each in saved.stages)
    say_table(("operators", "subgraphs", "files", "stage"), rows)
    say(f"{counted(len(saved.stages), 'stage')}: {spell(_total(saved))}")
    for skipped in saved.skipped:
        say(f"Skipped: {skipped.path} {skipped.reason}")


def _say_sightings(sightings: "list[Sighting]") -> None:
    if sightings:
        rows = ([each.event, each.before, each.after, each.stage, each.graph, _named(each)] for each in sightings)
        say_table(("event", "before", "after", "stage", "graph", "operators"), rows)
    else:
        say("No stage has such an operator.")


def _named(sighting: "Sighting") -> str:
    names = [name.rpartition("/")[2] for name in sighting.operators[:SHOWN_MATCHES]]
    more = (sighting.after or sighting.before or 0) - len(names)
    return ", ".join(names) + f" and {more:,} more" * bool(more)


def _say_diff(diff: "Diff") -> None:
    kinds = {"added": diff.added, "removed": diff.removed, "changed": diff.changed}
    counts = ", ".join(f"{len(changes):,} {kind}" for kind, changes in kinds.items())
    say(f"{diff.after} against {diff.before}: {counts}, {diff.unchanged:,} unchanged", bold=True)
    for (kind, changes), mark in zip(kinds.items(), "+-~", strict=True):
        for change in changes[:SHOWN_CHANGES]:
            say(f"{mark} {change.name}  {change.source or ''}".rstrip())
            for what, values in change.differences.items():
                for when, value in zip(("was", "now"), values, strict=True):
                    say(f"    {what} {when} {_spell(what, value)}")
        if unlisted := len(changes[SHOWN_CHANGES:]):
            say(f"{mark} and {unlisted:,} more {kind}, which --json lists")


def _spell(what: str, value: Any) -> str:
    from dumpline.graph.export import spell_types

    return (spell_types(value) or "?") if what == "outputs" else json.dumps(value, ensure_ascii=False)
