"""An msprobe dump's ranks and steps."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

from dumpline.blobs.source import Listing, Source
from dumpline.errors import BadFile
from dumpline.formats.contract import Dump, FoundGraph, FoundRank, FoundStep, Memo
from dumpline.formats.failures import KILLED, unopened_archives, without_litter
from dumpline.formats.msprobe.documents import CONSTRUCT, DUMP, ERRORS, STACK, TENSORS, read_bytes, read_records
from dumpline.formats.msprobe.endings import FLUSH_RECORDS, listed_names, stops_early
from dumpline.formats.msprobe.locate import Folder, by_rank, empty_steps, find_folders
from dumpline.formats.msprobe.records import file_of, flatten
from dumpline.formats.parts import cut
from dumpline.formats.stale_ranks import by_start
from dumpline.model.artifacts import Artifact, Files
from dumpline.model.codec import digest, encode
from dumpline.model.verdict import Problem

FORMAT = "msprobe"
ALIKE = 0.95
"""Files of the same calls differ in size by less than this share, unless NaN shortens one's numbers."""

T = TypeVar("T")
File = tuple[str, int, int]


@dataclass(frozen=True, slots=True)
class Plan:
    """A part's first file is its `dump.json`."""

    graph: str
    start: int = 0
    stop: int | None = None
    """The rows of that file which are this part's."""
    unlisted: int = 0
    """The count of tensor files that it doesn't name."""


def find_msprobe(source: Source, memo: Memo, path: str, listings: Mapping[str, Listing]) -> Dump | None:
    folders = find_folders(source, listings)
    return MsprobeDump(source, memo, path, folders, listings) if folders else None


class MsprobeDump:
    def __init__(
        self, source: Source, memo: Memo, path: str, folders: list[Folder], listings: Mapping[str, Listing]
    ) -> None:
        self._source, self._memo, self._listings, self._folders = source, memo, listings, folders
        self._ranks = by_rank(path, folders)
        self._inside_rank = folders[0].path == path

    def expected_ranks(self) -> list[int]:
        return sorted(self._ranks) if self._inside_rank else list(range(max(self._ranks) + 1))

    def scan(self) -> Iterator[FoundRank]:
        return by_start(list(self._found_ranks()))

    def _found_ranks(self) -> Iterator[FoundRank]:
        dumps = {each.path: file for each in self._folders if (file := each.file(DUMP))}
        hashes = {each.path: self._calls_hash(each) for each in self._folders if each.path in dumps}
        artifacts = self._graph_artifacts(dumps, hashes)
        fullest: dict[int, File] = {}
        for each in (each for each in self._folders if each.path in dumps):
            fullest[each.step] = max(fullest.get(each.step, dumps[each.path]), dumps[each.path], key=_size)
        problems = list(self._outer_problems())
        for rank, folders in sorted(self._ranks.items()):
            # A graph is named after its first step, which a partial scan may not see.
            named = self._memo.shared.get((FORMAT, rank), {}) if self._memo.is_partial else {}
            graphs: dict[str, FoundGraph] = dict(named)
            if not self._memo.is_partial:
                self._memo.shared[FORMAT, rank] = graphs
            steps, before = [], list[Folder]()
            for step, grouped in groupby(folders, key=lambda each: each.step):
                here = list(grouped)
                problems += [problem for each in here for problem in _folder_problems(each)]
                if not (here := [each for each in here if each.path in dumps]):
                    continue
                for number, each in enumerate(here):
                    if (content := hashes[each.path]) and content not in graphs:
                        graphs[content] = FoundGraph(
                            f"step{step}" + f".{number}" * (number > 0), content, artifacts[content]
                        )
                own = [graphs.get(hashes[each.path]) for each in here]
                if len(here) == 1:
                    others = [(fullest[step], True), *((dumps[each.path], False) for each in before)]
                    problems += self._breaks(dumps[here[0].path], others)
                usual = all(own) and [hashes[each.path] for each in before] == [hashes[each.path] for each in here]
                whole = step < folders[-1].step or usual or all(self._looks_whole(dumps[each.path]) for each in here)
                steps.append(self._step(step, here, own, whole))
                before = here
            yield FoundRank(rank, folders[0].root, list(graphs.values()), steps, problems)
            problems = []

    def _step(self, step: int, folders: list[Folder], graphs: list[FoundGraph | None], whole: bool) -> FoundStep:
        tensors = [self._tensor_files(each) for each in folders]
        named = {each.name: each.hash for each in graphs if each}
        pieces = [
            (each.file(DUMP), saved, graph.name if graph else "")
            for each, saved, graph in zip(folders, tensors, graphs, strict=True)
        ]
        content = digest(repr([(dump, sorted(saved.files), name) for dump, saved, name in pieces]), repr(named))

        def parts() -> list[Artifact]:
            return [part for dump, saved, name in pieces if dump for part in self._parts(dump, saved, name, named)]

        written = max(dump[2] for dump, _, _ in pieces if dump)
        return FoundStep(step, content, folders[-1].path, parts, whole, written=written)

    def _parts(self, dump: File, saved: Listing, graph: str, graphs: dict[str, str]) -> Iterator[Artifact]:
        known = {name: (size, time) for name, size, time in saved.files if name.endswith((".pt", ".npy"))}
        names: list[str | None] = []
        with contextlib.suppress(BadFile, OSError):  # measuring the step reports it
            names = list(map(file_of, flatten(read_records(self._source, *dump[:2])).entries)) if known else []
        unlisted = sum(name[0] != "." for name in known.keys() - set(names))
        spans = cut([known[name][0] if name in known else 0 for name in names])
        for span in spans:
            files = Files()
            files.add(*dump)
            for name in dict.fromkeys(names[span.start : span.stop]):
                if name in known:
                    files.add(f"{dump[0].removesuffix(DUMP)}{TENSORS}/{name}", *known[name])
            last = span is spans[-1]
            plan = Plan(graph, span.start, None if last else span.stop, unlisted * last)
            yield Artifact(FORMAT, files, graphs, encode(plan).decode())

    def _tensor_files(self, folder: Folder) -> Listing:
        if TENSORS not in folder.listing.folders:
            return Listing()
        path = f"{folder.path}/{TENSORS}"
        try:
            return self._listings.get(path) or self._memo.recall(path, self._source.list)
        except OSError:  # each file is then reported as missing
            return Listing()

    def _calls_hash(self, folder: Folder) -> str:
        """The same for steps that make the same calls from the same lines. Empty for one that shows no calls."""
        files = [file for name in (CONSTRUCT, STACK) if (file := folder.file(name)) and file[1] != len("{}")]
        if any(file[0].endswith(STACK) for file in files):
            return digest(*(self._derived(file, digest, repr(file)) for file in files))
        dump = folder.file(DUMP)
        calls = self._derived(dump, _names_hash, "") if dump else ""
        return calls and digest(calls, *(self._derived(file, digest, repr(file)) for file in files))

    def _graph_artifacts(self, dumps: Mapping[str, File], hashes: Mapping[str, str]) -> dict[str, Artifact]:
        """Each graph is read from the first step whose `dump.json` is neither cut short nor full of NaN."""
        largest: dict[str, int] = {}
        for path, content in hashes.items():
            largest[content] = max(largest.get(content, 0), dumps[path][1])
        artifacts = {}
        for folder in (each for each in self._folders if each.path in dumps):
            content = hashes[folder.path]
            if content not in artifacts and dumps[folder.path][1] >= ALIKE * largest[content]:
                artifacts[content] = Artifact(FORMAT, Files())
                for file in filter(None, map(folder.file, (DUMP, CONSTRUCT, STACK))):
                    artifacts[content].files.add(*file)
        return artifacts

    def _looks_whole(self, dump: File) -> bool:
        return not self._memo.watching or self._derived(dump, _was_stopped, False)

    def _breaks(self, dump: File, others: list[tuple[File, bool]]) -> list[Problem]:
        for other, same_step in others:
            if dump[1] >= ALIKE * other[1] or self._derived(dump, _outputs, 0) >= self._derived(other, _outputs, 0):
                continue
            key = (FORMAT, dump, other)
            if key not in self._memo.shared:
                self._memo.shared[key] = self._break(dump, other, same_step)
            if self._memo.shared[key]:
                return [self._memo.shared[key]]
        return []

    def _break(self, dump: File, other: File, same_step: bool) -> Problem | None:
        with contextlib.suppress(BadFile, OSError):
            names, longer = (list(read_records(self._source, *each[:2])) for each in (dump, other))
            if stops_early(names, longer, same_step):
                whose = "another rank" if same_step else "the step before"
                return Problem(
                    dump[0], f"ends after {len(names):,} of the {len(longer):,} records of {whose}. {KILLED}"
                )
        return None

    def _derived(self, file: File, derive: Callable[[bytes], T], otherwise: T) -> T:
        """A watcher scans again and again, and reads each version of a file once."""
        key, shared = (FORMAT, file[0], derive), self._memo.shared
        if key not in shared or shared[key][0] != file:
            try:
                shared[key] = file, derive(read_bytes(self._source, *file[:2]))
            except (BadFile, OSError):
                return otherwise
        value: T = shared[key][1]
        return value

    def _outer_problems(self) -> Iterator[Problem]:
        for path in empty_steps(self._folders, self._listings):
            yield Problem(path, f"holds no rank's folder. {KILLED}")
        for path, listing in sorted(self._listings.items()):
            yield from unopened_archives(path, listing)
            yield from (each for each in listing.unusable if each.path.endswith(DUMP) or without_litter([each]))


def _folder_problems(folder: Folder) -> Iterator[Problem]:
    if not folder.file(DUMP) and not folder.listing.unusable:
        yield Problem(folder.path, f"has no {DUMP}. {KILLED}")
    if (log := folder.file(ERRORS)) and log[1]:
        yield Problem(log[0], "shows that msprobe failed to record some calls")


def _size(file: File) -> int:
    return file[1]


def _outputs(dump: bytes) -> int:
    return dump.count(b'"output"')


def _was_stopped(dump: bytes) -> bool:
    return dump.endswith(b"\n}") and len(listed_names(dump)) % FLUSH_RECORDS > 0


def _names_hash(dump: bytes) -> str:
    return digest(*listed_names(dump) or [dump]) if b'"output"' in dump else ""
