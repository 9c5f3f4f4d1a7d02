"""Recognising a MindSpore dump's folders, wherever the path given lies among them."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from dumpline.blobs.source import Listing, Source
from dumpline.formats.ascend.overflows import DEBUG_FILES
from dumpline.formats.contract import Memo
from dumpline.formats.failures import is_litter, problem_of, unopened_archives, without_litter
from dumpline.formats.mindspore.entries import holds_tensors
from dumpline.formats.mindspore.launches import Folder
from dumpline.formats.mindspore.metadata import GRAPH_FILE, GRAPHS, ORDER, SETTINGS
from dumpline.formats.passes.stages import INNER_FOLDERS
from dumpline.formats.places import place_of
from dumpline.model.verdict import Problem

CONSTANTS = -1
"""Stands for the number of a graph's `constants` folder."""

_RANK = re.compile(r"rank_\d{1,9}")
_NUMBER = re.compile(r"[0-9]{1,15}")
_INSIDE_RANK = re.compile(r"(.+/rank_\d{1,9})/[^/]+(?:/[0-9]+(?:/[0-9]+)?)?")


@dataclass(frozen=True, slots=True)
class RankFolder:
    rank: int
    path: str
    loose: list[Folder] = field(default_factory=list)
    """Iteration folders that were copied out of their rank's folder. `path` is then only their parent."""


def rank_at(source: Source, memo: Memo, path: str, listing: Listing) -> RankFolder | None:
    """A rank is known by what it holds, since people rename folders and plain dumps have `rank_0` too."""
    names = path.split("/")
    if SETTINGS in listing.folders or _has_graphs(source, path, listing):
        return RankFolder(place_of(names[-1:]).rank or 0, path)
    if _RANK.fullmatch(names[-1]):
        with contextlib.suppress(OSError):
            if any(holds_tensors(source.list(each.path)) for each in iteration_folders(source, memo, path)[0]):
                return RankFolder(int(names[-1][5:]), path)
    return None


def rank_around(source: Source, path: str) -> RankFolder | None:
    """The rank that `path` is a network's, graph's or iteration's folder of."""
    if match := _INSIDE_RANK.fullmatch(path):
        parent, _, name = path.rpartition("/")
        with contextlib.suppress(OSError):
            if name in source.list(parent).folders:
                return rank_at(source, Memo(), match[1], source.list(match[1]))
    return None


def loose_folder(path: str) -> tuple[int, Folder]:
    """The rank and place of an iteration folder that is in no rank's folder."""
    *_, parent, name = path.split("/")
    number = int(name) if _NUMBER.fullmatch(name) else place_of([name]).step or 0
    graph = parent if _NUMBER.fullmatch(parent) else "0"
    return place_of(path.split("/")[-4:]).rank or 0, Folder(path, graph, CONSTANTS if name == "constants" else number)


def iteration_folders(source: Source, memo: Memo, rank_folder: str) -> tuple[list[Folder], list[Problem]]:
    """Each `{network}/{graph}/{iteration}`, and whatever else lies where only those should."""
    problems: list[Problem] = []

    def children(path: str) -> list[str]:
        try:
            listing = memo.recall(path, source.list)
        except OSError as error:
            problems.append(problem_of(path, error))
            return []
        problems.extend(without_litter(listing.unusable) + unopened_archives(path, listing))
        strays = [name for name, _, _ in listing.files if name.endswith((".npy", "statistic.csv")) and name[0] != "."]
        problems.extend(Problem(f"{path}/{name}", "is outside the iteration folders") for name in strays)
        return sorted(name for name in listing.folders if not is_litter(name))

    def foreign(path: str) -> None:
        problems.append(Problem(path, "doesn't fit the layout rank_R/{network}/{graph}/{iteration}, and was not read"))

    folders = []
    for network in children(rank_folder):
        if network in (GRAPHS, ORDER, DEBUG_FILES):
            continue
        for graph in children(f"{rank_folder}/{network}"):
            path = f"{rank_folder}/{network}/{graph}"
            if graph in INNER_FOLDERS:  # save_graphs was given a path inside the rank's
                continue
            if not _NUMBER.fullmatch(graph):
                foreign(path)
                continue
            for name in children(path):
                if name == "constants" or _NUMBER.fullmatch(name):
                    folders.append(Folder(f"{path}/{name}", graph, CONSTANTS if name == "constants" else int(name)))
                else:
                    foreign(f"{path}/{name}")
    return folders, problems


def hiding_places(listings: Mapping[str, Listing], ranks: list[RankFolder]) -> list[Problem]:
    """What could not be looked into beside the ranks that were found, and so may hold more of them."""
    found = {each.path for each in ranks}
    beside = listings.keys() & {path.rpartition("/")[0] for path in found}
    return [problem for path in beside for problem in unopened_archives(path, listings[path])] + [
        problem
        for path, listing in listings.items()
        for problem in without_litter(listing.unusable)
        if problem.path not in found and (problem.path == path or _RANK.fullmatch(problem.path.rpartition("/")[2]))
    ]


def _has_graphs(source: Source, path: str, listing: Listing) -> bool:
    if GRAPHS in listing.folders:
        with contextlib.suppress(OSError):
            return any(GRAPH_FILE.fullmatch(name) for name, _, _ in source.list(f"{path}/{GRAPHS}").files)
    return False
