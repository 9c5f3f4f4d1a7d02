"""Finding graphs that come without tensors: a folder of compiler stages, or one graph file."""

import posixpath
import re
from collections.abc import Iterator, Mapping

from dumpline.blobs.source import Listing, Source
from dumpline.errors import DumpNotFound
from dumpline.formats.contract import FoundRank
from dumpline.formats.graph_files import find_graph
from dumpline.formats.passes.stages import GRAPH_KINDS, INNER_FOLDERS, kind_of, why_skipped
from dumpline.formats.places import check_rank, place_of, several
from dumpline.model.verdict import Problem

TEXT, PASS, BARE = "ir", "pass_pb", "graph_pb"
"""The formats of graph artifacts. A `.pb` of `save_graphs` has another schema than a dump's."""
MAX_FILES = 100_000

_PASS_PB = re.compile(r"ms_output_(?!trace_code_graph).+\.pb")


def graph_format(name: str) -> str | None:
    if name.lower().endswith(".pb"):
        return PASS if _PASS_PB.fullmatch(name) else BARE
    return TEXT if kind_of(name) == "ir" or name.lower().endswith(".ir") else None


class GraphFile:
    def __init__(self, source: Source, folder: str, file: tuple[str, int, int]) -> None:
        self._source, self._folder, self._file = source, folder, file

    def expected_ranks(self) -> list[int]:
        return [0]

    def scan(self) -> Iterator[FoundRank]:
        name = self._file[0]
        rank = FoundRank(0, posixpath.join(self._folder, name))
        _add_graph(rank, self._source, posixpath.splitext(name)[0], self._folder, self._file)
        yield rank


class SavedPasses:
    """One folder of stages for each rank."""

    def __init__(self, source: Source, folders: Mapping[int, str], listings: Mapping[str, Listing]) -> None:
        self._source, self._folders, self._listings = source, folders, listings

    def expected_ranks(self) -> list[int]:
        return sorted(self._folders)

    def scan(self) -> Iterator[FoundRank]:
        return map(self.of_rank, sorted(self._folders))

    def of_rank(self, number: int) -> FoundRank:
        home = self._folders[number]
        rank = FoundRank(number, home)
        for folder in (home, *(posixpath.join(home, name) for name in INNER_FOLDERS)):
            listing = self._listings.get(folder, Listing())
            rank.problems.extend(each for each in listing.unusable if each.path == folder or kind_of(each.path))
            for file in sorted(listing.files):
                path = posixpath.join(folder, file[0])
                if kind_of(path) or why_skipped(path):
                    rank.saved_files.append(path)
                if kind_of(path) in GRAPH_KINDS and not why_skipped(path):
                    _add_graph(rank, self._source, path[len(home) :].lstrip("/"), folder, file)
        return rank


def find_passes(source: Source, root: str, listings: Mapping[str, Listing]) -> SavedPasses | None:
    """`listings` are those of `root` and the folders below it."""
    counts: dict[str, int] = {}
    for folder, listing in listings.items():
        paths = (posixpath.join(folder, name) for name, _, _ in listing.files)
        if count := sum(kind_of(path) in GRAPH_KINDS and not why_skipped(path) for path in paths):
            parent, name = posixpath.split(folder)
            home = parent if name in INNER_FOLDERS and folder != root else folder
            counts[home] = counts.get(home, 0) + count
    folders = {place_of([posixpath.basename(home)]).rank or 0: home for home in counts}
    if len(folders) < len(counts):
        raise several(root, counts, "folders of compiler stages")
    for rank, home in folders.items():
        check_rank(home, rank)
        if counts[home] > MAX_FILES:
            raise DumpNotFound(f"{home} has {counts[home]:,} graph files; the limit is {MAX_FILES:,}")
    return SavedPasses(source, folders, listings) if folders else None


def _add_graph(rank: FoundRank, source: Source, name: str, folder: str, file: tuple[str, int, int]) -> None:
    found = find_graph(source, name, graph_format(file[0]) or BARE, posixpath.join(folder, file[0]), *file[1:])
    if isinstance(found, Problem):
        rank.problems.append(found)
    else:
        rank.graphs.append(found)
