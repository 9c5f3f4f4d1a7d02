"""Finding a recording's ranks, graphs and steps."""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from dumpline.blobs.source import Listing, Source
from dumpline.errors import DumpChanged, DumpNotFound, SeveralDumps
from dumpline.formats.contract import Dump, FoundGraph, FoundRank, FoundStep, FoundWindow, Memo
from dumpline.formats.failures import is_litter, problem_of, unopened_archives, without_litter
from dumpline.formats.graph_files import find_graph
from dumpline.formats.passes.beside import WithStages
from dumpline.formats.places import MAX_RANK, check_rank, place_of
from dumpline.formats.recorded import layout
from dumpline.formats.recorded.halts import Start, halts_of
from dumpline.formats.recorded.layout import FORMAT, STATUS, Status
from dumpline.formats.recorded.windows import WINDOW_BYTES, WindowScan, read_window, scan_window
from dumpline.model.artifacts import Artifact, Files
from dumpline.model.codec import decode, digest
from dumpline.model.names import listed
from dumpline.model.origins import Origin
from dumpline.model.spans import NEVER, Spans, describe, to_numbers, to_spans, united, without
from dumpline.model.tags import fitting_tags
from dumpline.model.totals import Totals
from dumpline.model.verdict import NOT_CLOSED, Problem

MAX_STATUS_BYTES = 1 << 20
MAX_ABSENT = 1_000_000
_OWN_STEP = re.compile(r"step_\d+\.graph_\d+\.safetensors", re.ASCII)
_TOKEN = re.compile(r"[0-9a-f]{0,32}")
_IN_RANK = re.compile(r".*/rank_\d+(?:/restart_\d+)?/steps_(?:0|\d+000)/step_\d+\.safetensors", re.ASCII | re.DOTALL)

_File = tuple[str, int, int]


def find_recording(source: Source, memo: Memo, path: str, listings: dict[str, Listing]) -> Dump | None:
    """`path` may be above the ranks' folders, one of them, or a folder of steps in one."""
    folders = recording_folders(source, listings)
    return _Recording(source, memo, path, listings, folders) if folders else None


def recording_folders(source: Source, listings: dict[str, Listing]) -> list[str]:
    """One for each start of each rank."""
    folders = {folder for folder, listing in listings.items() if _has_status(source, folder, listing)}
    folders |= {
        posixpath.dirname(folder)
        for folder, listing in listings.items()
        if layout.SHELF.fullmatch(posixpath.basename(folder))
        and posixpath.dirname(folder) not in folders
        and any(_OWN_STEP.fullmatch(name) or _IN_RANK.fullmatch(f"{folder}/{name}") for name, _, _ in listing.files)
    }
    return sorted(folders)


def origins_of(dump: Dump) -> list[Origin]:
    """Those of its ranks' starts, oldest first. Only a recording has any."""
    dump = dump.tensors if isinstance(dump, WithStages) else dump
    return dump.origins() if isinstance(dump, _Recording) else []


def refuse_one_file(path: str) -> None:
    """A step's file holds statistics, which must not be taken for a plain file's values."""
    if _OWN_STEP.fullmatch(posixpath.basename(path)) or _IN_RANK.fullmatch(path):
        folder = posixpath.dirname(posixpath.dirname(path))
        raise DumpNotFound(f"{path} is one step of a recording, and cannot be read alone. Name its folder: {folder}")


def _has_status(source: Source, folder: str, listing: Listing) -> bool:
    if not any(name == STATUS for name, _, _ in listing.files):
        return False
    try:
        return layout.SIGNATURE.encode() in source.read(f"{folder}/{STATUS}", 4096)
    except OSError:
        return False


def _read_status(source: Source, folder: str) -> Status | Problem:
    path = f"{folder}/{STATUS}"
    try:
        text = source.read(path, MAX_STATUS_BYTES).decode("utf-8-sig")
        if (version := json.loads(text)["version"]) > layout.VERSION:
            raise DumpNotFound(
                f"{path} has format version {version}, and this release reads up to {layout.VERSION}. Upgrade Dumpline."
            )
        status = decode(Status, text)
    except OSError as error:
        return problem_of(path, error)
    except (ValueError, TypeError, KeyError, RecursionError):
        return Problem(path, "is damaged, so nothing shows whether the recording is whole")
    if not 0 <= status.rank < status.ranks <= MAX_RANK + 1:
        return Problem(path, f"has rank {status.rank} of {status.ranks}; ranks go from 0 to {MAX_RANK:,}")
    if status.origin and not _is_sound(status.origin, status):
        return Problem(path, "is damaged, so nothing shows which start of its job this is")
    return status


def _is_sound(origin: Origin, status: Status) -> bool:
    numbers = origin.rank == status.rank and origin.ranks in (0, status.ranks) and 0 <= origin.first_step < 10**15
    return numbers and 0 <= origin.began < NEVER and _TOKEN.fullmatch(origin.token) is not None


class _Recording:
    def __init__(self, source: Source, memo: Memo, root: str, listings: dict[str, Listing], folders: list[str]) -> None:
        self._source, self._memo, self._root, self._listings = source, memo, root, listings
        self._ranks: dict[int, list[tuple[str, Status | Problem]]] = {}
        """Each rank's starts, in order."""
        for folder in sorted(folders, key=_place):
            status, home = _read_status(source, folder), _place(folder)[0]
            rank = status.rank if isinstance(status, Status) else place_of([posixpath.basename(home)]).rank or 0
            check_rank(folder, rank)
            if rank in self._ranks and _place(self._ranks[rank][0][0])[0] != home:
                homes = sorted({_place(each)[0] for each in folders})
                jobs = sorted(set(map(posixpath.dirname, homes)))
                title = f"{root} holds rank {rank} of more than one recording. Name one of them:"
                raise SeveralDumps(listed(title, jobs if len(jobs) > 1 else homes))
            self._ranks.setdefault(rank, []).append((folder, status))

    def origins(self) -> list[Origin]:
        return sorted((status.origin for status in self._statuses() if status.origin), key=lambda each: each.began)

    def expected_ranks(self) -> list[int]:
        if any(f"{self._root}/".startswith(f"{_place(starts[0][0])[0]}/") for starts in self._ranks.values()):
            return sorted(self._ranks)
        return sorted({*range(max((status.ranks for status in self._statuses()), default=0)), *self._ranks})

    def scan(self) -> Iterator[FoundRank]:
        halts = halts_of(self._source, self._memo, list(self._starts()))
        for rank, starts in sorted(self._ranks.items()):
            for number, (folder, status) in enumerate(starts, 1):
                origin = status.origin if isinstance(status, Status) else None
                found = FoundRank(rank, folder, origin=origin, later_starts=len(starts) - number)
                if isinstance(halt := halts.get(folder), Problem):
                    found.problems.append(halt)
                else:
                    found = replace(found, halt=halt)
                listing = self._listing(folder)
                graphs = self._graphs(found, listing)
                found.problems.extend(without_litter(listing.unusable) + unopened_archives(folder, listing))
                for name in listing.folders:
                    if layout.SHELF.fullmatch(name) and f"{folder}/{name}" in self._listings:
                        self._shelf(found, f"{folder}/{name}", graphs)
                    elif layout.RESTART.fullmatch(name) and f"{folder}/{name}" not in dict(starts):
                        found.problems.extend(self._listings.get(f"{folder}/{name}", Listing()).unusable)
                self._windows(found, listing, isinstance(status, Status) and not status.closed)
                found.steps.sort(key=lambda each: each.step)
                if isinstance(status, Problem):
                    found.problems.append(status)
                    if all(name != STATUS for name, _, _ in listing.files):
                        found = replace(found, lost_status=status)
                elif folder in self._listings:
                    found.blocks.extend(status.blocks)
                    found.tags.update(fitting_tags(status.tags))
                    _account(found, status, self._memo.is_partial)
                yield found

    def _starts(self) -> Iterator[Start]:
        for starts in self._ranks.values():
            for number, (folder, status) in enumerate(starts, 1):
                if isinstance(status, Status):
                    names = {name for name, _, _ in self._listing(folder).files}
                    yield Start(folder, names, status.closed, number < len(starts))

    def _statuses(self) -> Iterator[Status]:
        return (status for starts in self._ranks.values() for _, status in starts if isinstance(status, Status))

    def _listing(self, folder: str) -> Listing:
        try:
            return self._listings.get(folder) or self._source.list(folder)
        except OSError as error:
            return Listing(unusable=[problem_of(folder, error)])

    def _graphs(self, found: FoundRank, listing: Listing) -> dict[str, str]:
        for name, size, time in sorted(listing.files, key=lambda file: (len(file[0]), file)):
            if match := layout.GRAPH_FILE.fullmatch(name):
                file = (f"{found.location}/{name}", size, time)
                graph = self._memo.shared.get(file) or find_graph(self._source, match[1], FORMAT, *file)
                if isinstance(graph, FoundGraph):
                    self._memo.shared[file] = graph
                    found.graphs.append(graph)
                else:
                    found.problems.append(graph)
        return {each.name: each.hash for each in found.graphs}

    def _windows(self, found: FoundRank, listing: Listing, is_open: bool) -> None:
        """The last frame of a recording that is still open may be only partly there."""
        for name, size, _ in listing.files:
            if not layout.WINDOW_FILE.fullmatch(name):
                continue
            path = f"{found.location}/{name}"
            scan = self._memo.shared.get((path, found.origin)) or WindowScan()
            try:
                if not (scan.is_full and scan.end == size):
                    scan = scan_window(self._source.read(path, WINDOW_BYTES + 1), scan)
            except OSError as error:
                if not (is_open and isinstance(error, FileNotFoundError)):  # or it has just made room
                    found.problems.append(problem_of(path, error))
                continue
            self._memo.shared[path, found.origin] = scan
            read = partial(_light_steps, self._source, path, scan)
            found.windows.append(FoundWindow(path, scan.steps, scan.is_full, read))
            if scan.is_damaged and not is_open:
                found.problems.append(Problem(path, f"is damaged or cut short from byte {scan.end:,}"))
        found.windows.sort(key=lambda window: window.steps)

    def _shelf(self, found: FoundRank, folder: str, graphs: dict[str, str]) -> None:
        listing = self._listings[folder]
        known = self._memo.shared.get(folder)
        if not (known and known[0] is listing and known[1] == graphs):
            known = self._memo.shared[folder] = listing, graphs, *_steps_in(folder, listing, graphs)
        found.steps.extend(known[2])
        found.problems.extend(known[3])


def _place(folder: str) -> tuple[str, int]:
    """The rank's folder, and the number of the restart."""
    parent, name = posixpath.split(folder)
    return (parent, int(match[1])) if (match := layout.RESTART.fullmatch(name)) else (folder, 0)


def _steps_in(folder: str, listing: Listing, graphs: dict[str, str]) -> tuple[list[FoundStep], list[Problem]]:
    """Values with no step's file belong to a step that is still running, or never ended."""
    heads: dict[int, tuple[_File, str]] = {}
    values: dict[int, list[_File]] = {}
    problems = without_litter(listing.unusable)
    for name, size, time in sorted(listing.files):
        file = (f"{folder}/{name}", size, time)
        if (match := layout.STEP_FILE.fullmatch(name)) and int(match[1]) not in heads:
            heads[int(match[1])] = file, match[2]
        elif match := layout.VALUES_FILE.fullmatch(name):
            values.setdefault(int(match[1]), []).append(file)
        elif not is_litter(name):
            problems.append(Problem(file[0], "is no part of the recording, and was not read"))
    steps = []
    for step, (head, graph) in heads.items():
        files, used = [head, *values.get(step, ())], {graph: graphs[graph]} if graph in graphs else {}
        content, paths = digest(repr((files, used))), tuple(file[0] for file in files)
        steps.append(
            FoundStep(
                step,
                content,
                f"{folder}/step_{step}",
                partial(_parts, files, used),
                True,
                files=paths,
                urgent=step in values,
            )
        )
    return steps, problems


def _light_steps(source: Source, path: str, scan: WindowScan, wanted: Spans) -> Iterator[tuple[int, Totals]]:
    try:
        yield from read_window(source, path, scan, wanted)
    except (OSError, ValueError):
        raise DumpChanged(f"{path} changed while it was being read. For a running job, use watch.") from None


def _parts(files: list[_File], graphs: dict[str, str]) -> list[Artifact]:
    paths, sizes, times = map(list, zip(*files, strict=True))
    return [Artifact(FORMAT, Files(paths, sizes, times), graphs)]


def _account(found: FoundRank, status: Status, is_partial: bool) -> None:
    """Holds the steps that are there against those that were due."""
    path, present = f"{found.location}/{STATUS}", to_spans(each.step for each in found.steps)
    present = united([*present, *(span for window in found.windows for span in window.steps)])
    removed = [(gap.first, gap.last) for gap in status.gaps if gap.reason == layout.REMOVED]
    if removed and present:  # the status is not written again for each step that makes room
        removed.append((min(removed)[0], present[0][0] - 1))
    lost = [gap for gap in status.gaps if gap.reason != layout.REMOVED]
    explained = [(gap.first, gap.last) for gap in lost]
    found.rotated.extend([] if is_partial else without(united(removed), present + explained))

    def lacks(spans: Spans, reason: str) -> None:
        """It is no problem for a run that took those steps while they were there."""
        found.problems.append(problem := Problem(path, reason))
        found.steps_of[problem] = spans[0][0]
        if (
            sum(max(0, last - first + 1) for first, last in spans) + sum(map(len, found.absences.values()))
            <= MAX_ABSENT
        ):
            found.absences[problem] = [f"{found.location}/{layout.shelf_of(n)}/step_{n}" for n in to_numbers(spans)]

    for gap, span in zip(lost, explained, strict=True):
        lacks([span], f"lacks {describe('step', [span])}: {gap.reason}")
    if not is_partial and (absent := without(status.steps, explained + found.rotated + present)):
        lacks(absent, f"lists {describe('step', absent)}, of which no file is there")
    if status.fault is not None and not without([(status.fault, status.fault)], found.rotated):
        lacks(
            [(status.fault, status.fault)], f"had a non-finite value at step {status.fault}, which was {layout.REMOVED}"
        )
    if not status.closed:
        found.problems.append(Problem(path, NOT_CLOSED))
        found.steps_of[found.problems[-1]] = NEVER
