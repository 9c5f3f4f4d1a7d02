"""Compiler stages that lie under the same path as a dump of tensors."""

import contextlib
import logging
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from dumpline.blobs.source import Listing, Source
from dumpline.errors import DumpNotFound
from dumpline.formats.contract import Dump, FoundRank
from dumpline.formats.passes.scan import SavedPasses, find_passes
from dumpline.formats.passes.stages import INNER_FOLDERS, is_numbered_stage

_log = logging.getLogger("dumpline")


class WithStages:
    """Each rank's stages join the last start of that rank."""

    def __init__(self, tensors: Dump, stages: SavedPasses) -> None:
        self.tensors, self._stages = tensors, stages

    def expected_ranks(self) -> list[int]:
        return self.tensors.expected_ranks()

    def scan(self) -> Iterator[FoundRank]:
        waiting = set(self._stages.expected_ranks())
        for found in self.tensors.scan():
            # A folder that names no rank counts as rank 0's, and the path may hold only another rank's tensors.
            owner = 0 if waiting == {0} else found.rank
            if found.later_starts or owner not in waiting:
                yield found
                continue
            waiting.remove(owner)
            saved = self._stages.of_rank(owner)
            graphs, problems = found.graphs + saved.graphs, found.problems + saved.problems
            yield replace(found, graphs=graphs, problems=problems, saved_files=saved.saved_files)
        if waiting:
            text = "The compiler stages of rank %d were not read, since it has no tensors. Analyze their own folder"
            _log.warning(text, min(waiting))


def with_stages(dump: Dump, source: Source, root: str, listings: Mapping[str, Listing], ranks: Sequence[str]) -> Dump:
    """`listings` are those of the folders outside `ranks`, the folders of a MindSpore dump's ranks."""
    around = dict(listings)
    for rank in ranks:  # save_graphs makes rank folders too, and may have been given the dump's path
        if not any(map(_holds_stages, (inside := _listings_in(source, rank)).values())):
            break
        around |= inside
    homes = {_home(folder) for folder, listing in around.items() if _holds_stages(listing)}
    try:
        stages = find_passes(source, root, {path: each for path, each in around.items() if _home(path) in homes})
    except DumpNotFound as error:  # the tensors still have their answer
        _log.warning("No compiler stages were read: %s", error)
        return dump
    return WithStages(dump, stages) if stages else dump


def _holds_stages(listing: Listing) -> bool:
    """A dump's own graphs are `.ir` and `.pb` files too, but have no sequence number."""
    return any(name.endswith(".ir") and is_numbered_stage(name) for name, _, _ in listing.files)


def _home(folder: str) -> str:
    parent, name = posixpath.split(folder)
    return parent if name in INNER_FOLDERS else folder


def _listings_in(source: Source, rank: str) -> dict[str, Listing]:
    """Of a rank's folder, those in it, and their own folders of stages."""
    listings, waiting = {}, [rank]
    for path in waiting:
        with contextlib.suppress(OSError):  # the dump's own scan reports it
            listings[path] = source.list(path)
            is_near = rank in (path, posixpath.dirname(path))
            names = listings[path].folders if is_near else ()
            waiting += [f"{path}/{name}" for name in names if path == rank or name in INNER_FOLDERS]
    return listings
