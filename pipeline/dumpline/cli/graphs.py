"""`graph`, `search` and `node`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

import dumpline
from dumpline.cli.node_views import say_node
from dumpline.cli.options import Attempt, Json, NodeName, Offset, RunName, Step, Store
from dumpline.cli.output import say, say_json, say_table
from dumpline.errors import BadArgument
from dumpline.model.phrases import counted

if TYPE_CHECKING:
    from dumpline.graph.records import Entry, Page
    from dumpline.graph.view import GraphView

SHOWN = 100
WALKS = ("neighbours", "ancestors", "descendants", "next", "previous")

OneRank = Annotated[int | None, typer.Option("--rank", metavar="N", help="[default: the lowest]")]
Stage = Annotated[str | None, typer.Option("--stage", metavar="STAGE", help="Look in this saved compiler stage.")]
OperatorType = Annotated[str | None, typer.Option("--type", metavar="TYPE", help="An operator type, in any case.")]
SourceLine = Annotated[str | None, typer.Option(metavar="FILE[:LINE]", help="In any frame of the source stack.")]
Limit = Annotated[int | None, typer.Option(metavar="N", help=f"The most results. [default: {SHOWN}; with --json, all]")]


def graph(
    run: RunName,
    scope: Annotated[str, typer.Argument(metavar="SCOPE", help="[default: the top]", show_default=False)] = "",
    export: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="Write a drawing to standard output: dot, json or svg.")
    ] = None,
    depth: Annotated[
        int | None, typer.Option(metavar="N", help="With --export: SCOPE is a node, drawn with all within N edges.")
    ] = None,
    rank: OneRank = None,
    stage: Stage = None,
    offset: Offset = 0,
    limit: Limit = None,
    attempt: Attempt = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """List a scope of the graph, or draw it."""
    if export is None and depth is not None:
        raise BadArgument("--depth needs --export. To list a node's neighbours, use dumpline node --walk.")
    if as_json and export not in (None, "json"):
        raise BadArgument(f"--json cannot go with --export {export}.")
    view = _view(run, store, attempt, rank, stage)
    if export is None:
        _answer(view, view.scope(scope, offset=offset, limit=_limit(limit, as_json)), as_json)
    else:
        sys.stdout.buffer.write(view.export(scope, export, depth=depth).encode())


def search(
    run: RunName,
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="Part of the name, in any case.", show_default=False)
    ] = "",
    regex: Annotated[str | None, typer.Option(metavar="PATTERN", help="Searched for in the name.")] = None,
    op_type: OperatorType = None,
    category: Annotated[
        str | None, typer.Option(metavar="NAME", help="weight, gradient, activation, optimizer or parameter.")
    ] = None,
    source: SourceLine = None,
    scope: Annotated[str | None, typer.Option("--scope", metavar="SCOPE", help="At or below this scope.")] = None,
    rank: OneRank = None,
    stage: Stage = None,
    offset: Offset = 0,
    limit: Limit = None,
    attempt: Attempt = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Find the nodes that meet all the criteria given."""
    view, limit = _view(run, store, attempt, rank, stage), _limit(limit, as_json)
    page = view.search(
        text, regex=regex, type=op_type, category=category, source=source, scope=scope, offset=offset, limit=limit
    )
    _answer(view, page, as_json)


def node(
    run: RunName,
    node: NodeName,
    rank: OneRank = None,
    step: Step = None,
    walk: Annotated[
        str | None, typer.Option(metavar="WAY", help=f"List other nodes instead: {', '.join(WALKS)}.")
    ] = None,
    depth: Annotated[
        int | None, typer.Option(metavar="N", help="How many edges to walk. [default: 1 for neighbours, else all]")
    ] = None,
    stage: Stage = None,
    offset: Offset = 0,
    limit: Limit = None,
    attempt: Attempt = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Show a node: its source line, attributes, edges and tensors."""
    if walk is not None or depth is not None:
        view = _view(run, store, attempt, rank, stage)
        _answer(view, _walk(view, node, walk or "neighbours", depth, offset, _limit(limit, as_json)), as_json)
        return
    report = dumpline.open_run(run, store=store).attempt(attempt).node(node, rank=rank, step=step, stage=stage)
    say_node(report, as_json)


def _view(run: str, store: str | None, attempt: int | None, rank: int | None, stage: str | None) -> "GraphView":
    opened = dumpline.open_run(run, store=store).attempt(attempt)
    return opened.graph(rank=rank) if stage is None else opened.passes(rank=rank).graph(stage)


def _limit(limit: int | None, as_json: bool) -> int | None:
    return SHOWN if limit is None and not as_json else limit


def _walk(view: "GraphView", name: str, way: str, depth: int | None, offset: int, limit: int | None) -> "Page[Entry]":
    from dumpline.graph.records import Page

    if way not in WALKS:
        raise BadArgument(f"Cannot walk to {way!r}. Choose from: {', '.join(WALKS)}.")
    if way in ("next", "previous"):
        entry = view.step(name, backward=way == "previous")
        return Page(1, 0, (entry,)) if entry else Page(0, 0, ())
    if way == "neighbours":
        return view.neighbours(name, 1 if depth is None else depth, offset=offset, limit=limit)
    return (view.ancestors if way == "ancestors" else view.descendants)(name, depth, offset=offset, limit=limit)


def _answer(view: "GraphView", page: "Page[Entry]", as_json: bool) -> None:
    if as_json:
        say_json(page)
        return
    columns: dict[str, list[Any]] = {}
    if len(view.graphs) > 1:
        columns["graph"] = [each.graph for each in page]
    if any(each.distance for each in page):
        columns["distance"] = [each.distance for each in page]
    columns["type"] = [each.type or f"scope, {counted(each.operators or 0, 'operator')}" for each in page]
    columns["name"] = [each.name for each in page]
    if page.items:
        say_table(list(columns), zip(*columns.values(), strict=True))
    if not page.total:
        say("Nothing was found.", err=True)
    elif len(page) < page.total:
        say(f"{len(page):,} of {page.total:,}. For others, use --offset or --limit.", err=True)
