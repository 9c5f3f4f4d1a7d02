"""How each step that a scan has found stands to what the run holds."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from dumpline.blobs.source import Source
from dumpline.formats.contract import FoundRank, FoundStep
from dumpline.model.artifacts import Artifact, Files
from dumpline.model.codec import digest
from dumpline.results.descriptors import Descriptor
from dumpline.results.records import RankStep
from dumpline.submit.holdings import Holdings
from dumpline.submit.jobs import digest_of

SAMPLED_FILES, SAMPLED_OBJECTS, SAMPLED_BYTES = 32, 2, 4_096
"""Each of the objects of a dump in S3 costs a request."""

Change = Literal["new", "same", "less", "more", "edited", "rewritten"]
"""`more` is of files that came or grew. Of an edited step some files have changed, and of a rewritten one all."""


@dataclass
class Sighting:
    found: FoundStep
    change: Change = "new"
    entry: RankStep | None = None
    """What the run holds of those files or, if they are rewritten, of that step."""
    differs: bool = False
    """Whether a rewritten step is seen to have other contents, and not only other times."""
    is_certain: bool = False
    """Whether the dump's own timestamps show that it is the entry's, whatever has become of its files."""

    @property
    def step(self) -> int:
        return self.found.step

    @property
    def is_known(self) -> bool:
        return self.change in ("same", "less")

    @cached_property
    def artifacts(self) -> list[Artifact]:
        return self.found.parts()

    @cached_property
    def times(self) -> list[int]:
        return [time for _, time in _files(self.artifacts).values()] or [0]


def renumbered(found: FoundRank, holdings: Holdings) -> FoundRank:
    """Some dumps count their steps from the first that is there, so that deleting it would renumber the rest."""
    shifts = [_shift(step, found.rank, holdings) for step in found.steps]
    if not any(shifts):
        return found
    steps, shift = [], next(each for each in shifts if each is not None)
    for step, own in zip(found.steps, shifts, strict=True):
        shift = shift if own is None else own
        steps.append(replace(step, step=step.step + shift))
    return replace(found, steps=steps)


def sight(found: FoundStep, entries: list[RankStep], holdings: Holdings, source: Source) -> Sighting:
    """`entries` are those that it may be a version of, the likeliest first."""
    content = digest_of(found)
    for entry in entries:
        if any(version.digest == content for version in entry.versions):
            return Sighting(found, "same", entry)
    sighting = Sighting(found)
    for entry in entries:
        held = holdings.descriptors(entry)
        change = _change(held, sighting.artifacts, holdings, source)
        if change != "rewritten" or sighting.entry is None:
            sighting.change, sighting.entry = change, entry
            sighting.differs = change == "rewritten" and _differs(entry, held, sighting.artifacts, source)
        if change != "rewritten":
            break
    return sighting


def sample_of(files: Files, source: Source) -> str:
    """Empty if one of the files cannot be read."""
    most = SAMPLED_OBJECTS if files.paths and files.paths[0].startswith("s3://") else SAMPLED_FILES
    positions = range(len(files.paths) - 1, -1, -max(1, len(files.paths) // most))[:most]
    with contextlib.suppress(OSError):
        return digest(*(source.read(files.paths[at], min(files.sizes[at], SAMPLED_BYTES)) for at in positions))
    return ""


def times_of(entry: RankStep, holdings: Holdings) -> list[int]:
    return [time for _, time in _files(each.artifact for each in holdings.descriptors(entry)).values()] or [0]


def _shift(step: FoundStep, rank: int, holdings: Holdings) -> int | None:
    """How much higher a number the run has for those files. None if it doesn't have them."""
    entry = holdings.holder_of(rank, step)
    return None if entry is None else max(0, entry.step - step.step)


def _change(held: list[Descriptor], artifacts: list[Artifact], holdings: Holdings, source: Source) -> Change:
    before, now = _files(each.artifact for each in held), _files(artifacts)
    changed = {path for path, file in now.items() if before.get(path, file) != file}
    if not changed and now.keys() <= before.keys():
        return "more" if _reads_more(held, artifacts, len(now) == len(before), holdings) else "less"
    grown = all(now[path][0] > before[path][0] for path in changed)
    if changed and grown and _begin_alike(held, source):
        return "more"
    if len(changed) == len(now.keys() & before.keys()):
        return "rewritten"
    return "edited" if changed else "more"


def _reads_more(held: list[Descriptor], artifacts: list[Artifact], whole: bool, holdings: Holdings) -> bool:
    """Whether the same files, or some of them, could now give what they did not."""
    if not artifacts:
        return False
    selections, new = {each.artifact.selection for each in held}, artifacts[0]
    if selections.isdisjoint({None, new.selection}):
        return True
    graphs, indexed = held[-1].artifact.graphs, holdings.catalog.graphs
    # A restarted job writes over the graph of the steps before it.
    sound = {each for each in graphs.values() if each not in indexed or not indexed[each].reasons}
    return whole and new.selection in selections and sound <= set(new.graphs.values())


def _differs(entry: RankStep, held: list[Descriptor], artifacts: list[Artifact], source: Source) -> bool:
    was_unfinished = (entry.measured and not entry.rows) or any(summary.problems for summary in entry.summaries)
    if was_unfinished and _paths(held) == _files(artifacts).keys():
        return False  # it may have been finished or repaired
    before, now = _files(each.artifact for each in held), _files(artifacts)
    shared = before.keys() & now.keys()
    if not shared or any(before[path][0] != now[path][0] for path in shared):
        return True
    samples = [(each.sample, sample_of(each.artifact.files, source)) for each in held[-len(artifacts) :] if each.sample]
    return any(new not in ("", old) for old, new in samples)


def _begin_alike(held: list[Descriptor], source: Source) -> bool:
    return all(each.sample and sample_of(each.artifact.files, source) == each.sample for each in held)


def _paths(held: list[Descriptor]) -> set[str]:
    return {path for each in held for path in each.artifact.files.paths}


def _files(artifacts: Iterable[Artifact]) -> dict[str, tuple[int, int]]:
    """Each one's size and time, by path."""
    return {path: (size, time) for artifact in artifacts for path, size, time in _rows(artifact.files)}


def _rows(files: Files) -> Iterator[tuple[str, int, int]]:
    return zip(files.paths, files.sizes, files.times, strict=True)
