"""Scanning a MindSpore dump into ranks, graphs and steps."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from dumpline.blobs.source import Listing, Source
from dumpline.errors import DumpChanged
from dumpline.formats.ascend.marking import by_step, marked, with_settings
from dumpline.formats.ascend.overflows import Overflow, read_debug_files, read_records
from dumpline.formats.contract import FoundRank, FoundStep, Memo
from dumpline.formats.mindspore import compiled_code, metadata, undumped
from dumpline.formats.mindspore.entries import PARAMETER, Entry, read_entries
from dumpline.formats.mindspore.launches import Folder, Launch, Slot, Visit, by_start, group, split
from dumpline.formats.mindspore.locate import CONSTANTS, RankFolder, hiding_places, iteration_folders
from dumpline.formats.mindspore.plan import parts_of, places_of
from dumpline.model.artifacts import Artifact
from dumpline.model.codec import digest
from dumpline.model.spans import NEVER, Spans, describe, holds, to_spans, without
from dumpline.model.verdict import Problem

MAX_HELD_ENTRIES = 300_000
"""A rank keeps up to this many entries between the scan and the making of parts. Others are listed again."""


class MindSporeDump:
    def __init__(
        self,
        source: Source,
        memo: Memo,
        path: str,
        ranks: list[RankFolder],
        around: Mapping[str, Listing] | None = None,
    ) -> None:
        """`path` is what the user named: it may lie inside the one rank's folder. `around` lists the other folders."""
        self._source, self._memo, self._path = source, memo, path
        self._ranks = sorted(ranks, key=lambda each: each.rank)
        self._unseen = hiding_places(around or {}, ranks)
        # In a CPU cluster only rank 0 has the settings and the order files.
        self._settings = metadata.read_settings(source, self._ranks[0].path) or metadata.Settings()

    def expected_ranks(self) -> list[int]:
        present = [each.rank for each in self._ranks]
        if any(each.loose or len(each.path) <= len(self._path) for each in self._ranks):
            return present
        devices = self._settings.devices
        if devices is not None and len(set(devices)) < 8 and set(range(present[-1] + 1)) - set(devices):
            return present  # some devices were told not to dump
        return list(range(present[-1] + 1))

    def scan(self) -> Iterator[FoundRank]:
        launched: set[str] = set()
        for rank in self._ranks:
            scan = _RankScan(self._source, self._memo, rank, self._settings, self._path)
            launched = set(scan.begun) or launched
            for found in scan.found(launched):
                is_first = rank is self._ranks[0] and not found.later_starts
                yield replace(found, problems=sorted(found.problems + self._unseen)) if is_first else found


@dataclass(frozen=True, slots=True)
class _Seen:
    visits: list[Visit]
    problems: list[Problem]
    overflows: list[Overflow]


@dataclass(frozen=True, slots=True)
class _Shape:
    """What one job's steps hold, by graph."""

    slots: dict[str, frozenset[Slot]] = field(default_factory=dict)
    places: dict[str, dict[str, tuple[int, int]]] = field(default_factory=dict)


class _RankScan:
    def __init__(self, source: Source, memo: Memo, rank: RankFolder, settings: metadata.Settings, wanted: str) -> None:
        self._source, self._memo, self._rank, self._settings = source, memo, rank, settings
        self._wanted = wanted + "/"
        self._held: dict[Folder, list[Entry]] = {}
        self._room = MAX_HELD_ENTRIES
        self._known: dict[frozenset[Slot], frozenset[Slot]] = memo.shared
        self._graphs, self.begun = metadata.Graphs(), {}
        self._ends: dict[int, list[int]] | None = None
        self._apart: dict[int, list[Overflow]] = {}
        self._folders = rank.loose
        self._problems: list[Problem] = []
        self._skips: list[undumped.Skip] = []
        self._removed: Spans = []
        if rank.loose:
            return
        # Read before the folders are listed: an iteration's line is written before its folder is.
        self.begun = metadata.read_launches(source, f"{rank.path}/{metadata.ORDER}", memo.is_partial)
        self._ends = metadata.read_step_ends(source, f"{rank.path}/{metadata.ORDER}", memo.is_partial)
        self._folders, self._problems = iteration_folders(source, memo, rank.path)
        # A graph that was running when the dump was cut short may have written its last file there.
        self._folders = [folder for folder in self._folders if folder.number != undumped.BETWEEN_STEPS]
        self._apart, unread = read_debug_files(source, memo, rank.path)
        self._problems += unread
        # Read after the folders are listed: a removal is noted before it is made.
        self._removed = undumped.read_removed(source, f"{rank.path}/{metadata.ORDER}")
        if self._ends is not None:
            self._skips, unread = undumped.read_skips(source, f"{rank.path}/{metadata.ORDER}")
            self._problems += unread
        graphs = f"{rank.path}/{metadata.GRAPHS}"
        try:
            if metadata.GRAPHS in memo.recall(rank.path, source.list).folders:
                self._graphs = memo.recall(graphs, partial(metadata.read_graphs, source))
        except OSError:  # already among the problems
            pass

    def found(self, launched: set[str]) -> Iterator[FoundRank]:
        """One for each job that wrote into the rank's folder."""
        end = "/" * bool(self._rank.loose)  # discovery has recalled a loose folder's own path as a listing
        seen = {folder: self._memo.recall(folder.path + end, partial(self._look, folder)) for folder in self._folders}
        beside = {folder: each.overflows for folder, each in seen.items() if each.overflows}
        if beside or any(self._apart.values()):  # only a dump of overflows has records
            self._settings = replace(self._settings, sparse=True)
        visits = [visit for each in seen.values() for visit in each.visits]
        timed = [visit for visit in visits if visit.folder.number != CONSTANTS]
        constants = [visit for visit in visits if visit.folder.number == CONSTANTS]
        graphs = {*launched, *(visit.folder.graph for visit in timed), *(graph.name for graph in self._graphs.found)}
        starts = by_start(timed, len(graphs) == 1, self._settings.ends_with_parameters, self._ends)
        reached = [max((visit.folder.number for visit in start), default=0) for start in starts]

        def start_of(number: int) -> int:
            """The last job that got as far as that iteration."""
            return max((at for at, last in enumerate(reached) if number <= last + 1), default=len(starts) - 1)

        absences, empty = self._unwritten(), {each.path: each.number for each in self._folders if not seen[each].visits}
        absences |= self._eager_steps(timed)
        self._problems += self._eager_passes(timed)
        rotated = without(self._removed, to_spans({visit.folder.number for visit in timed}))
        for at, start in enumerate(starts):
            later, folders = len(starts) - 1 - at, {visit.folder for visit in start}
            own = [each for each in seen if each in folders or (start_of(each.number) == at and each.path in empty)]
            own += [each for each in seen if each.number == CONSTANTS and each.path not in empty and not later]
            lacking = {problem: paths for problem, paths in absences.items() if start_of(_first_number(paths)) == at}
            problems = [*(problem for folder in own for problem in seen[folder].problems), *lacking]
            until = start[-1].start if later else NEVER
            mine, constants = [c for c in constants if c.start <= until], [c for c in constants if c.start > until]
            found = self._start(start, mine, launched, {each: beside[each] for each in own if each in beside}, problems)
            found.problems.extend([] if later else [each for each in self._problems if self._is_wanted(each.path)])
            found.steps_of.update({problem: _first_number(paths) for problem, paths in lacking.items()})
            found.steps_of.update({each: empty[each.path] for each in problems if each.path in empty})
            skipped = self._skipped(starts, at)
            found.problems.extend(skipped)
            found.steps_of.update(skipped)
            # No folder that the run has measured makes up for these, though an earlier start had the same steps.
            lacking |= {problem: [f"{self._rank.path}/{metadata.ORDER}/{undumped.SKIPPED}"] for problem in skipped}
            found.rotated.extend([] if later or self._memo.is_partial else rotated)
            steps = [replace(step, whole=True) for step in found.steps] if later else found.steps
            yield replace(found, steps=steps, problems=sorted(found.problems), absences=lacking, later_starts=later)

    def _start(
        self,
        visits: list[Visit],
        constants: list[Visit],
        launched: set[str],
        beside: dict[Folder, list[Overflow]],
        problems: list[Problem],
    ) -> FoundRank:
        launches = group(visits, launched, self._settings.counts_per_network, self._ends is not None)
        shape = _Shape()
        for graph, slots in {(visit.folder.graph, visit.slots) for launch in launches for visit in launch.visits}:
            shape.slots[graph] = shape.slots[graph] | slots if graph in shape.slots else slots

        overflows, strays = by_step(launches, beside, self._apart)
        problems = problems + strays
        last = launches[-1] if launches else None
        if (
            last
            and last.parameters_end is None
            and self._settings.ends_with_parameters
            and self._stands_alone(launches)
        ):
            problems.append(Problem(last.visits[0].folder.path, "lacks the Parameter files that end a step"))
        steps = []
        for launch in launches:
            # Constants are written once, so they go with the first launch of their graph.
            own = [visit for visit in constants if visit.folder.graph in launch.graphs]
            constants = [visit for visit in constants if visit.folder.graph not in launch.graphs]
            whole = launch is not last or self._has_ended(launch, launches[-9:-1])
            if any(self._is_wanted(visit.folder.path) for visit in launch.visits):
                steps.append(self._step(shape, launch, own, whole, overflows.get(launch.step, [])))
        problems = [each for each in problems if self._is_wanted(each.path)] + self._graphs.problems
        began = 1_000 * launches[0].visits[0].start if launches else 0
        return FoundRank(self._rank.rank, self._rank.path, self._graphs.found, steps, problems, began=min(began, NEVER))

    def _has_ended(self, launch: Launch, recent: list[Launch]) -> bool:
        if self._ends is None:
            return any(launch.outline == other.outline for other in recent)
        return max(self._ends.get(launch.visits[0].folder.number, [-1])) >= launch.visits[-1].start

    def _is_wanted(self, path: str) -> bool:
        return (path + "/").startswith(self._wanted)

    @staticmethod
    def _stands_alone(launches: list[Launch]) -> bool:
        """Whether no earlier launch shows what the last should hold."""
        return not any(launch.graphs & launches[-1].graphs for launch in launches[:-1])

    def _look(self, folder: Folder, _: str) -> _Seen:
        entries, problems, records = read_entries(self._source, folder.path)
        overflows, unread = read_records(self._source, folder.path, records)
        problems += unread
        if not entries and not problems and folder.number != CONSTANTS:
            problems = [Problem(folder.path, "holds no tensors. Was the job killed as this step began?")]
        if len(entries) <= self._room:
            self._held[folder] = entries
            self._room -= len(entries)
        return _Seen(split(folder, entries, self._known), problems, overflows)

    def _unwritten(self) -> dict[Problem, list[str]]:
        numbers: dict[str, set[int]] = {}
        for folder in self._folders:
            numbers.setdefault(folder.path.rpartition("/")[0], set()).add(folder.number)
        if numbers and self._settings.ends_with_parameters:  # then every launch leaves a folder
            network = min(numbers).rpartition("/")[0]
            for graph in self.begun.keys() - {folder.graph for folder in self._folders}:
                numbers[f"{network}/{graph}"] = set()
        problems = {}
        for path, present in numbers.items():
            missing = set(filter(self._is_unexplained, self.begun.get(path.rpartition("/")[2], set()) - present))
            if missing and not self._settings.sparse:
                reason = f"has no folder for {describe('iteration', to_spans(missing))}, which the job began"
                problems[Problem(path, reason)] = [f"{path}/{number}" for number in missing]
        return problems

    def _is_unexplained(self, number: int) -> bool:
        return not holds(self._removed, number) and not any(holds(skip.steps, number) for skip in self._skips)

    def _skipped(self, starts: list[list[Visit]], at: int) -> dict[Problem, int]:
        """A job's notes go with the first start that wrote anything after that job began, or else with the last."""
        problems: dict[Problem, int] = {}
        for skip in self._skips if self._is_wanted(self._rank.path) else ():
            later = (number for number, start in enumerate(starts) if start and start[-1].start >= skip.job_began)
            if next(later, len(starts) - 1) == at:
                problems |= undumped.skipped_problem(self._rank.path, skip, starts[at], self._memo.watching)
        return problems

    def _eager_steps(self, visits: list[Visit]) -> dict[Problem, list[str]]:
        """The steps that the job marked, and in which it launched no graph."""
        if not self._ends or self._settings.sparse or self._memo.is_partial:
            return {}
        numbers = self._ends.keys() - {folder.number for folder in self._folders}
        if not (missing := sorted(filter(self._is_unexplained, numbers.difference(*self.begun.values())))):
            return {}
        # With no list of launches, a step may have run graphs of which the config selects nothing.
        if not self.begun and visits and not self._settings.ends_with_parameters:
            return {}
        # With no list of launches, their folders may also have been deleted since the run measured them.
        graph = visits[0].folder.path.rpartition("/")[0] if visits and not self.begun else self._rank.path
        problem = undumped.empty_problem(self._rank.path, missing, self._memo.watching)
        return {problem: [f"{graph}/{number}" for number in missing]}

    def _eager_passes(self, visits: list[Visit]) -> list[Problem]:
        """Where both operators and parameters were dumped, the rows show as much, and a rule says it."""
        slots, path = frozenset[Slot]().union(*{visit.slots for visit in visits}), self._rank.path
        if self._rank.loose or self._settings.sparse or len({slot[0] == PARAMETER for slot in slots}) == 2:
            return []
        look = partial(compiled_code.kernels_without_backward, self._source)
        kernels = self._memo.recall(f"{path}/{metadata.ORDER}/", lambda folder: look(folder[:-1]))
        if kernels and compiled_code.has_optimizer(kernels):
            with contextlib.suppress(OSError, ValueError, re.error):
                config = compiled_code.read_config(self._source, f"{path}/{metadata.SETTINGS}")
                if compiled_code.selects_eager_code(config, kernels, slots):
                    return [Problem(path, compiled_code.NO_FORWARD_PASS)]
        return []

    def _step(
        self, shape: _Shape, launch: Launch, constants: list[Visit], whole: bool, overflows: list[Overflow]
    ) -> FoundStep:
        hashes = {each.name: each.hash for each in self._graphs.found if each.name in launch.graphs}
        absent = {
            (visit.folder.graph, slot)
            for visit in launch.visits
            if len(visit.slots) < len(shape.slots[visit.folder.graph]) and not self._settings.sparse
            for slot in shape.slots[visit.folder.graph] - visit.slots
        }
        if absent:  # of a loop's turns, only the last has the parameters
            absent -= {(visit.folder.graph, slot) for visit in launch.visits for slot in visit.slots}
        visits = launch.visits + constants
        widths = [len(shape.slots[graph]) for graph in sorted(launch.graphs)]
        content = digest(*(visit.digest for visit in visits), repr((sorted(hashes.items()), widths)))
        content = digest(content, repr(overflows)) if self._settings.sparse else content
        parts = partial(self._parts, shape, visits, hashes, sorted(absent), overflows)
        first, *others = dict.fromkeys(visit.folder.path for visit in launch.visits)
        listing = digest(first, launch.visits[0].start) if launch.visits[0].start else ""
        return FoundStep(launch.step, content, first, parts, whole, listing, tuple(others))

    def _parts(
        self,
        shape: _Shape,
        visits: list[Visit],
        hashes: dict[str, str],
        absent: list[tuple[str, Slot]],
        overflows: list[Overflow],
    ) -> list[Artifact]:
        entries = {}
        for folder in {visit.folder for visit in visits}:
            if folder.graph not in shape.places:
                shape.places[folder.graph] = places_of(shape.slots[folder.graph])
            if folder in self._held:
                entries[folder] = self._held[folder]
                continue
            entries[folder] = read_entries(self._source, folder.path)[0]
            spans = {visit.span for visit in split(folder, entries[folder], self._known)}
            if any(visit.folder == folder and visit.span not in spans for visit in visits):
                raise DumpChanged(f"{folder.path} changed while it was being read. For a running job, use watch.")
        pieces = [(visit.folder, entries[visit.folder][visit.span.start : visit.span.stop]) for visit in visits]
        parts = parts_of(pieces, hashes, shape.places, absent)
        return with_settings(marked(parts, pieces, overflows) if self._settings.sparse else parts, self._settings)


def _first_number(folders: list[str]) -> int:
    return min(int(folder.rpartition("/")[2]) for folder in folders)
