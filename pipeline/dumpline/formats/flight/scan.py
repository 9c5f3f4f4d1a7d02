"""A folder of flight recorder dumps, as ranks that have a halt and no steps."""

import posixpath
from collections.abc import Iterator, Mapping

from dumpline.blobs.source import Listing, Source
from dumpline.errors import BadFile
from dumpline.formats.contract import FoundRank, Memo
from dumpline.formats.failures import problem_of, read_within
from dumpline.formats.flight.documents import MAX_BYTES, document_of
from dumpline.formats.flight.files import DumpFile, dump_files, rank_in
from dumpline.formats.flight.halts import halts_of
from dumpline.formats.flight.lanes import Traces
from dumpline.formats.flight.standstill import standing_of
from dumpline.formats.flight.traces import Call, Trace, trace_of
from dumpline.formats.places import check_rank
from dumpline.model.spans import describe, to_spans
from dumpline.model.verdict import Problem


class FlightDumps:
    def __init__(self, source: Source, memo: Memo, root: str, files: dict[int, DumpFile]) -> None:
        self._source, self._memo, self._root, self._files = source, memo, root, files

    def expected_ranks(self) -> list[int]:
        return [found.rank for found in self.scan()]

    def scan(self) -> Iterator[FoundRank]:
        files, ranks = self._memo.shared.get((self._root, "flight"), (None, []))
        if files != self._files:
            ranks = self._read()
            self._memo.shared[self._root, "flight"] = self._files, ranks
        yield from ranks

    def _read(self) -> list[FoundRank]:
        traces, problems = self._traces()
        world, first = _world(traces, self._files), min(self._files)
        if absent := [rank for rank in world if rank not in self._files]:
            lacks = "is one rank's dump, and lacks those of" if self._is_one_file else "has no flight recorder dump of"
            reason = f"{lacks} {describe('rank', to_spans(absent))}. Each rank writes its own, on its own host"
            problems[first].append(Problem(self._root, reason))
        # Where most are lacking, they were not collected, and that says nothing of their ranks.
        unread = {rank for rank in world if rank not in traces}
        suspects = unread if len(unread) <= len(traces) and not self._is_one_file else set()
        standing = standing_of(traces, world, suspects)
        if unfinished := [rank for rank, trace in traces.items() if trace.pending and not standing.has_stopped]:
            problems[first].append(Problem(self._root, _unfinished(traces, unfinished, is_whole=not unread)))
        halts, paths = halts_of(traces, standing), {rank: file.path for rank, file in self._files.items()}
        return [
            FoundRank(rank, paths.get(rank, self._root), problems=problems.get(rank, []), halt=halts.get(rank))
            for rank in sorted(suspects.union(self._files))
        ]

    @property
    def _is_one_file(self) -> bool:
        return self._files[min(self._files)].path == self._root

    def _traces(self) -> tuple[dict[int, Trace], dict[int, list[Problem]]]:
        traces, shared = {}, dict[Call, Call]()
        problems: dict[int, list[Problem]] = {rank: [] for rank in self._files}
        for rank, (path, size, _) in self._files.items():
            try:
                traces[rank] = trace_of(document_of(read_within(self._source, path, size, MAX_BYTES)), shared)
            except (BadFile, OSError) as error:
                problems[rank].append(problem_of(path, error))
        return traces, problems


def _world(traces: Traces, files: Mapping[int, DumpFile]) -> list[int]:
    """Gloo lists no members, but a job's ranks have no gaps."""
    groups = {id(members): members for trace in traces.values() for members in trace.groups.values()}
    return list(range(max([*files, *map(max, groups.values())]) + 1))


def _unfinished(traces: Traces, ranks: list[int], *, is_whole: bool) -> str:
    trace = traces[ranks[0]]
    call = trace.calls[min(trace.pending)]
    where = f"{call.op} {call.seq}" + (f" at {posixpath.basename(call.source)}" if call.source else "")
    text = f"has unfinished calls on {describe('rank', to_spans(ranks))}, such as {where}, as a running job has too"
    return text + ". If this one timed out, suspect the network or a device" * (is_whole and trace.knows_ends)


def find_flight(source: Source, memo: Memo, root: str, listings: Mapping[str, Listing]) -> FlightDumps | None:
    files = dump_files(source, root, listings)
    return FlightDumps(source, memo, root, files) if files else None


def one_dump(source: Source, path: str, size: int, written: int) -> FlightDumps:
    rank = rank_in(posixpath.basename(path)) or 0
    check_rank(path, rank)
    return FlightDumps(source, Memo(), path, {rank: DumpFile(path, size, written)})
