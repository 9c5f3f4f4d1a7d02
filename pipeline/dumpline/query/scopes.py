"""A page of one scope of a graph, ready to draw: its boxes, their edges, and the boxes at those edges' other ends."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary, ref

import numpy as np
from numpy.typing import NDArray

from dumpline.errors import BadArgument, NodeNotFound
from dumpline.graph.index import GraphIndex
from dumpline.graph.links import Linker, Links
from dumpline.graph.lookup import find_node, find_scopes
from dumpline.graph.records import Entry, page_of
from dumpline.graph.view import indexes_of
from dumpline.query.box_statistics import BoxStatistics, figures_of, statistics_of, statistics_of_all
from dumpline.query.cache import Cache
from dumpline.query.graphs import flows_at, graph_of, graphs_run
from dumpline.results.snapshot import Snapshot

MAX_NEIGHBOURS, MAX_GROUPS = 200, 1_000
_ENTRY_BYTES = 4_096

_LINKERS: WeakKeyDictionary[GraphIndex, Linker] = WeakKeyDictionary()
_LINKS: Cache[Links] = Cache(64 << 20, lambda links: _ENTRY_BYTES + sum(each.nbytes for each in links))
_FIGURES: Cache[NDArray[np.float64]] = Cache(64 << 20, lambda figures: _ENTRY_BYTES + figures.nbytes)

_Box = tuple[GraphIndex, int]


@dataclass(frozen=True, slots=True)
class Box:
    entry: Entry
    outside: bool
    statistics: BoxStatistics | None


@dataclass(frozen=True, slots=True)
class Arrow:
    """All edges from one box to another. The two are places in the page's boxes followed by its neighbours."""

    source: int
    target: int
    count: int
    control: bool
    inferred: bool


@dataclass(frozen=True, slots=True)
class Group:
    """The boxes of one page of a scope or, in a scope of very many, of several."""

    offset: int
    count: int
    statistics: BoxStatistics | None


@dataclass(frozen=True, slots=True)
class ScopePage:
    scope: str
    path: list[str]
    """The scopes from the outermost down to this one."""
    graphs: list[str]
    rank: int
    total: int
    offset: int
    boxes: list[Box]
    neighbours: list[Box]
    """On other pages or outside the scope. Of too many, those with the most edges."""
    arrows: list[Arrow]
    omitted_arrows: int
    groups: list[Group]


def scope_page(
    snapshot: Snapshot,
    *,
    scope: str = "",
    focus: str | None = None,
    graph: str | None = None,
    rank: int | None = None,
    stage: str | None = None,
    step: int | None = None,
    offset: int = 0,
    limit: int,
) -> ScopePage:
    """`focus` is a node, and opens the page that has it. With `step`, the boxes have statistics.

    Unless `graph` names one, it shows the graphs that ran in that step, or else all. A focus that is in none of
    those opens its own graph.
    """
    every = indexes_of(graph_of(snapshot, rank, stage))
    rank = min(snapshot.ranks) if rank is None else rank
    names = [index.name for index in every]
    if not (indexes := [index for index in every if graph in (None, index.name)]):
        raise NodeNotFound(f"Rank {rank} has no graph {graph!r}. It has {', '.join(names[:20])}.")
    ran, allowed = graphs_run(snapshot, rank, step), indexes
    indexes = [index for index in allowed if index.name in ran] or allowed
    if focus is not None:
        if scope or offset:
            raise BadArgument("A focus chooses the scope and the offset, so give neither with it.")
        try:
            index, node = find_node(indexes, focus)
        except NodeNotFound:
            index, node = find_node(allowed, focus)
            indexes = [index]
        scope = index.tree.home(node)
        opened = {each: _links(each, scope) for each in indexes if scope in each.tree.spans}
        before = sum(len(links.boxes) for links in list(opened.values())[: list(opened).index(index)])
        offset = (before + int(np.argmax(opened[index].boxes == node))) // limit * limit
    else:
        found = find_scopes(indexes, scope)
        scope = found[0].scope
        opened = {each.graph: _links(each.graph, scope) for each in found if each.scope == scope}

    page = page_of([(links.boxes, partial(_box, index)) for index, links in opened.items()], offset, limit)
    neighbours, arrows, omitted = _arrows(list(page.items), opened)
    figures = {index: _figures(snapshot, index, rank, step) for index in opened}

    def described(index: GraphIndex, box: int, outside: bool) -> Box:
        size, known = len(index.graph), figures[index]
        entry = index.entry(box) if box < size else index.scope_entry(index.tree.names[box - size])
        return Box(entry, outside, None if known is None else statistics_of(known[box]))

    boxes = [described(index, box, False) for index, box in page]
    others = [described(index, box, box not in opened[index].boxes) for index, box in neighbours]
    path = next(iter(opened)).tree.hierarchy.path(scope)
    known = [each[links.boxes] for index, links in opened.items() if (each := figures[index]) is not None]
    groups = _groups(page.total, limit, np.concatenate(known) if known else None)
    return ScopePage(scope, path, names, rank, page.total, offset, boxes, others, arrows, omitted, groups)


def _groups(total: int, limit: int, figures: NDArray[np.float64] | None) -> list[Group]:
    size = limit * (1 + max(total - 1, 0) // (limit * MAX_GROUPS))
    return [
        Group(at, min(size, total - at), None if figures is None else statistics_of_all(figures[at : at + size]))
        for at in range(0, total, size)
    ]


def _box(index: GraphIndex, box: int) -> _Box:
    return index, int(box)


def _links(index: GraphIndex, scope: str) -> Links:
    if index not in _LINKERS:
        _LINKERS[index] = Linker(index)
    return _LINKS.get((ref(index), scope), lambda: _LINKERS[index].links(scope))


def _arrows(boxes: list[_Box], opened: dict[GraphIndex, Links]) -> tuple[list[_Box], list[Arrow], int]:
    """The neighbours, the arrows, and how many are left out."""
    weights, touching = Counter[_Box](), {}
    for index, links in opened.items():
        shown = [box for each, box in boxes if each is index]
        tails, heads = np.isin(links.tails, shown), np.isin(links.heads, shown)
        touching[index] = np.flatnonzero(tails | heads)
        others, which = np.unique(np.where(tails, links.heads, links.tails)[tails ^ heads], return_inverse=True)
        edges = np.bincount(which, links.counts[tails ^ heads])
        for place in np.argsort(-edges, kind="stable")[:MAX_NEIGHBOURS]:
            weights[index, int(others[place])] = int(edges[place])
    neighbours = [box for box, _ in weights.most_common(MAX_NEIGHBOURS)]
    places, arrows = {box: place for place, box in enumerate(boxes + neighbours)}, []
    for index, links in opened.items():
        drawn, rows = [box for each, box in places if each is index], touching[index]
        rows = rows[np.isin(links.tails[rows], drawn) & np.isin(links.heads[rows], drawn)]
        for tail, head, count, controls, inferred in zip(*(each[rows].tolist() for each in links[1:]), strict=True):
            arrows.append(Arrow(places[index, tail], places[index, head], count, controls == count, inferred == count))
    return neighbours, arrows, sum(map(len, touching.values())) - len(arrows)


def _figures(snapshot: Snapshot, index: GraphIndex, rank: int, step: int | None) -> NDArray[np.float64] | None:
    entries = [] if step is None else [each for each in snapshot.ranks_at(step) if each.rank == rank and each.rows]
    if not entries:
        return None
    entry = entries[0]
    # A page's key changes with any step or check in it, and the catalog's with the watchpoints.
    pages = (snapshot.pages[snapshot.pages.number_of(at)].key for at in (max(entry.step - 1, 0), entry.step))
    key = ref(index), rank, step, *pages, snapshot.manifest.catalog
    return _FIGURES.get(key, lambda: figures_of(snapshot, entry, index, flows_at(snapshot, rank, step)))
