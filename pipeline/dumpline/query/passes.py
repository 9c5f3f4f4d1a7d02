"""The compiler stages of a run: what each holds, what it changed, and where an operator comes and goes."""

import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeVar

from dumpline.errors import BadArgument, NodeNotFound
from dumpline.formats.passes.stages import SavedStage, arrange, begins_compilation, why_skipped
from dumpline.graph.diff import Diff, diff
from dumpline.graph.model import OPERATOR, Graph
from dumpline.graph.pairing import subgraph_stem
from dumpline.graph.search import Criteria, Searcher
from dumpline.graph.view import GraphView
from dumpline.model.names import choose, listed
from dumpline.model.verdict import Problem
from dumpline.query.opened import Opened, open_graph
from dumpline.query.parallel import in_parallel_if_remote
from dumpline.results.graphs import decode_graph, decode_outline
from dumpline.results.records import Rank
from dumpline.results.snapshot import Snapshot

T = TypeVar("T")

MAX_NAMED = 20

_KERNEL_GRAPH = re.compile(r"kernel_graph_?\d+")


@dataclass(frozen=True, slots=True)
class Stage:
    """The last four fields are None where no file of the stage was parsed."""

    name: str
    files: dict[str, int]
    """How many of each kind: `ir`, `pb`, `dot` or `dat`."""
    paths: tuple[str, ...]
    graph: str | None = None
    """What was being compiled: the whole network, a part of it, or a kernel graph."""
    operators: int | None = None
    subgraphs: int | None = None
    earlier: str | None = None
    """The last stage before it with the same graph and kind of file. None too if there is none."""


@dataclass(frozen=True, slots=True)
class Sighting:
    """A stage at which the number of matching operators in a graph changes, or one that was asked for."""

    stage: str
    graph: str
    event: Literal["appears", "vanishes", "changes", "stays"]
    before: int | None
    """None at the graph's first stage."""
    after: int
    operators: list[str]
    """The names of the first 20 that match. Where they vanish, those of the stage before."""


class Passes:
    """One rank's stages. A stage is given by its name, one of its files' names, or any part that fits no other."""

    def __init__(self, snapshot: Snapshot, rank: Rank) -> None:
        self._blobs, self._keys = snapshot.blobs, snapshot.keys
        self._saved = {each.name: each for each in arrange(rank.saved_files)}
        self.skipped = [Problem(path, reason) for path in rank.saved_files if (reason := why_skipped(path))]
        indexed = snapshot.catalog.graphs
        parsed = {file.path: file.hash for file in rank.graphs if file.hash in indexed and indexed[file.hash].nodes}
        self._hashes = {
            name: parsed[path] for name, each in self._saved.items() if (path := _graph_file(each)) in parsed
        }

    def __repr__(self) -> str:
        return f"<Passes: {len(self._saved):,} stages>"

    @cached_property
    def stages(self) -> list[Stage]:
        """In the order in which the compiler ran them."""
        outlines = self._read_each(self._hashes, decode_outline)
        stages = []
        last: dict[tuple[str, bool], str] = {}
        for name, saved in self._saved.items():
            files = dict.fromkeys(saved.files, 1), tuple(saved.files.values())
            if outline := outlines.get(name):
                graph = _lasting(outline.name)
                line = graph, "ir" in saved.files
                earlier, last[line] = None if begins_compilation(name) else last.get(line), name
                stages.append(Stage(name, *files, graph, outline.operators, outline.subgraphs or 1, earlier))
            else:
                stages.append(Stage(name, *files))
        return stages

    def diff(self, stage: str, against: str | None = None) -> Diff:
        """What a stage did. By default it is compared with the last earlier stage of the same graph."""
        after = self._find(stage)
        earlier = next(each.earlier for each in self.stages if each.name == after)
        before = earlier if against is None else self._find(against)
        if before is None:
            raise BadArgument(f"{after!r} is the first stage of its graph. Name another to compare it against.")
        return diff(self._open(before).flow.graph, self._open(after).flow.graph, (before, after))

    def trace(
        self, text: str = "", *, type: str | None = None, source: str | None = None, stage: str | None = None
    ) -> list[Sighting]:
        """Follows the operators that a search with these criteria would find, through the stages of each graph.

        `stage` is listed even if their number stays as it was.
        """
        if not (text or type or source):
            raise BadArgument("Give part of an operator's name, its type or a source line to follow.")
        criteria = Criteria(text, op_type=type, source=source)
        asked = None if stage is None else self._find(stage)
        matches = self._read_each(self._texts, lambda *stored: _matching(decode_graph(*stored), criteria))
        sightings = []
        for each in (each for each in self.stages if each.name in matches):
            before, former = matches[each.earlier] if each.earlier else (None, [])
            after, names = matches[each.name]
            if (before or 0) != after or (after and each.name == asked):
                event: Literal["appears", "vanishes", "changes", "stays"]
                event = (
                    "appears" if not before else "vanishes" if not after else "stays" if before == after else "changes"
                )
                sightings.append(Sighting(each.name, each.graph or "", event, before, after, list(names or former)))
        return sightings

    def graph(self, stage: str | None = None) -> GraphView:
        """By default, of the last stage that was saved as text."""
        if stage is None and not self._hashes:
            raise NodeNotFound("No stage has an .ir or .pb file that has been parsed.")
        name = self._texts[-1] if stage is None else self._find(stage)
        return GraphView({name: self._open(name).graph_index})

    @property
    def _texts(self) -> list[str]:
        """A .pb has neither source lines nor subgraphs, so it stands in only where no stage has an .ir."""
        return [name for name in self._hashes if "ir" in self._saved[name].files] or list(self._hashes)

    def _find(self, wanted: str) -> str:
        files = {posixpath.basename(path): name for name, each in self._saved.items() for path in each.files.values()}
        found = [files[base]] if (base := posixpath.basename(wanted)) in files else self._choose(wanted)
        if len(found) > 1:
            raise NodeNotFound(listed(f"{wanted!r} matches {len(found):,} stages. Give more of the name:", found))
        if found[0] not in self._hashes:
            raise NodeNotFound(f"The stage {found[0]!r} has no .ir or .pb file that has been parsed.")
        return found[0]

    def _choose(self, wanted: str) -> list[str]:
        if numbered := [name for name in self._saved if re.sub(r"^\d+_", "", name) == wanted]:
            return numbered
        try:
            return choose(wanted, self._saved)
        except NodeNotFound as error:
            raise NodeNotFound(str(error).replace("No node", "No stage", 1)) from None

    def _open(self, stage: str) -> Opened:
        return open_graph(self._blobs, self._keys, stage, self._hashes[stage])

    def _read_each(self, stages: Iterable[str], decode: Callable[[bytes, str], T]) -> dict[str, T]:
        """Many stages change nothing, and share one stored graph."""
        keys = {name: self._keys.graph(self._hashes[name]) for name in stages}
        distinct = list(dict.fromkeys(keys.values()))
        results = in_parallel_if_remote(self._blobs, lambda key: decode(self._blobs.get(key), key), distinct)
        decoded = dict(zip(distinct, results, strict=True))
        return {name: decoded[key] for name, key in keys.items()}


def _matching(graph: Graph, criteria: Criteria) -> tuple[int, list[str]]:
    """How many operators match, and the first names. A subgraph and its parameters are often named after one."""
    found = [node for node in Searcher(graph).select(criteria).tolist() if graph.kinds[node] == OPERATOR]
    return len(found), [graph.names[node] for node in found[:MAX_NAMED]]


def _graph_file(stage: SavedStage) -> str:
    return stage.files.get("ir") or stage.files.get("pb", "")


def _lasting(graph: str) -> str:
    """A graph's name without the numbers that change from stage to stage."""
    return graph if _KERNEL_GRAPH.fullmatch(graph) else subgraph_stem(graph)
