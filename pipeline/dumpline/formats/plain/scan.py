"""Sorting a plain folder's files into ranks and steps."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from dumpline.blobs.source import Listing
from dumpline.formats.contract import FoundRank, FoundStep
from dumpline.formats.failures import is_litter, unopened_archives, without_litter
from dumpline.formats.parts import cut
from dumpline.formats.places import MAX_RANK, place_of
from dumpline.formats.plain.gaps import folder_gaps, step_gap, usual_names
from dumpline.formats.stale_ranks import by_start
from dumpline.model.artifacts import Artifact, Files
from dumpline.model.codec import digest, encode
from dumpline.model.verdict import Problem

FORMAT = "plain"
SUFFIXES = (".npy", ".npz", ".safetensors")

_OTHER_TENSORS = re.compile(r".*\.(?:pth?|bin|ckpt|pkl|h5|hdf5|(?:npy|npz|safetensors)\.\w+)", re.IGNORECASE)
_DIGITS = re.compile(r"\d+")

_Entry = tuple[str, str, int, int]
"""A tensor's name, and its file's path, size and time."""


@dataclass(frozen=True, slots=True)
class Plan:
    names: list[str]
    """One per file. A container's is the prefix of its members' names."""
    occurrences: dict[int, int]
    """For the few files whose name an earlier file of the step has too."""


class PlainDump:
    def __init__(self, root: str, listings: Mapping[str, Listing]) -> None:
        self._root = root
        # A plain number in the path is more often a date or a job's id than a step, unless it lies in a rank.
        names = root.split("/")[-2:]
        outer = place_of(names, bare_steps=place_of(names[:1]).rank is not None)
        self._inside_rank = outer.rank is not None
        self._found: dict[tuple[int, int | None, int], list[_Entry]] = {}
        """By rank, epoch and the step that the names give."""
        self._problems: dict[int, list[Problem]] = {}
        for folder, listing in listings.items():
            self._take(folder, listing, outer.rank or 0, outer.step or 0)
        self._steps: dict[int, dict[int, list[_Entry]]] = {}
        offsets = _offsets((epoch, step) for _, epoch, step in self._found)
        for (rank, epoch, step), entries in self._found.items():
            self._steps.setdefault(rank, {}).setdefault(step + offsets[epoch], []).extend(entries)

    @property
    def is_flat(self) -> bool:
        """True if no name gives a rank or a step, as in a folder of data."""
        files = (entry[1] for entries in self._found.values() for entry in entries)
        named = {posixpath.dirname(path) if path.lower().endswith(".npy") else path for path in files}
        return all(place_of(path[len(self._root) :].split("/"))[:2] == (None, None) for path in named)

    def expected_ranks(self) -> list[int]:
        return sorted(self._steps) if self._inside_rank else list(range(max(self._steps, default=0) + 1))

    def scan(self) -> Iterator[FoundRank]:
        return by_start(list(self._ranks()))

    def _ranks(self) -> Iterator[FoundRank]:
        names = {
            rank: {step: {entry[0] for entry in entries} for step, entries in steps.items()}
            for rank, steps in self._steps.items()
        }
        usual = usual_names(names)
        for rank in sorted(self._steps.keys() | self._problems.keys()):
            steps: list[FoundStep] = []
            problems = list(self._problems.get(rank, []))
            steps_of: dict[Problem, int] = {}
            last = max(self._steps.get(rank, [0]))
            for step, entries in sorted(self._steps.get(rank, {}).items()):
                entries.sort()
                folder = posixpath.dirname(entries[0][1])
                whole = step < last or (
                    bool(steps) and _outline(entries) == _outline(self._steps[rank][steps[-1].step])
                )
                content, written = digest(repr(entries)), max(entry[3] for entry in entries)
                steps.append(FoundStep(step, content, folder, partial(_parts, entries), whole, written=written))
                steps_of |= dict.fromkeys(step_gap(folder, step, names[rank][step], usual[rank]), step)
            yield FoundRank(rank, self._root, steps=steps, problems=sorted([*problems, *steps_of]), steps_of=steps_of)

    def _take(self, folder: str, listing: Listing, outer_rank: int, outer_step: int) -> None:
        folders = [name for name in folder[len(self._root) :].split("/") if name]

        def locate(names: list[str]) -> tuple[int, int | None, int, str]:
            place = place_of(names)
            rank = outer_rank if place.rank is None else place.rank
            return rank, place.epoch, outer_step if place.step is None else place.step, "/".join(place.rest)

        here = locate(folders)
        problems = [
            *without_litter(listing.unusable),
            *unopened_archives(folder, listing),
            *folder_gaps(folder, listing),
        ]
        for name, size, time in listing.files:
            base, dot, suffix = name.rpartition(".")
            suffix = dot + suffix.lower()
            if suffix not in SUFFIXES or name[0] == ".":
                if _OTHER_TENSORS.fullmatch(name) and not is_litter(name):
                    reason = f"may hold tensors, but only {', '.join(SUFFIXES)} files are read"
                    problems.append(Problem(f"{folder}/{name}", reason))
                continue
            if suffix == ".npy":
                rank, epoch, step, label = *here[:3], f"{here[3]}/{base}" if here[3] else base
            else:  # a container is like a folder of tensors, so its name can give the rank and step too
                rank, epoch, step, label = locate([*folders, base])
            if rank > MAX_RANK:
                problems.append(Problem(f"{folder}/{name}", f"has rank {rank}; the limit is {MAX_RANK:,}"))
                continue
            self._found.setdefault((rank, epoch, step), []).append((label, f"{folder}/{name}", size, time))
        if problems:
            self._problems.setdefault(here[0] if here[0] <= MAX_RANK else outer_rank, []).extend(problems)


def _offsets(places: Iterable[tuple[int | None, int]]) -> dict[int | None, int]:
    """What to add to each epoch's steps, so that they follow the last epoch's even where their count starts again."""
    offsets: dict[int | None, int] = {None: 0}
    following = 0
    for epoch, step in sorted((epoch, step) for epoch, step in places if epoch is not None):
        following = step + offsets.setdefault(epoch, max(0, following - step)) + 1
    return offsets


def _outline(entries: list[_Entry]) -> list[tuple[str, int]]:
    return [(name, size) for name, _, size, _ in entries]


def _parts(entries: list[_Entry]) -> list[Artifact]:
    """Nothing records the execution order, so names stand in for it, with `layer2` before `layer10`."""
    entries = sorted(entries, key=lambda entry: _DIGITS.sub(_pad, entry[0]))
    repeats = [0] * len(entries)
    for position in range(1, len(entries)):
        if entries[position][0] == entries[position - 1][0]:
            repeats[position] = repeats[position - 1] + 1
    parts = []
    for span in cut([entry[2] for entry in entries]):
        names, paths, sizes, times = map(list, zip(*entries[span.start : span.stop], strict=True))
        plan = Plan(names, {position - span.start: repeats[position] for position in span if repeats[position]})
        parts.append(Artifact(FORMAT, Files(paths, sizes, times), plan=encode(plan).decode()))
    return parts


def _pad(digits: re.Match[str]) -> str:
    return digits[0].zfill(20)
