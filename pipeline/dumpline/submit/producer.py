"""Bringing a run up to date with a dump: only what is new, changed or unfinished becomes a job."""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from dumpline.blobs.contract import Blobs
from dumpline.blobs.packs import write_pack
from dumpline.blobs.source import Source
from dumpline.formats.contract import FoundRank, FoundStep
from dumpline.model.artifacts import Artifact
from dumpline.model.codec import digest, encode
from dumpline.model.jobs import Job
from dumpline.model.spans import describe, to_numbers, to_spans
from dumpline.model.verdict import Problem
from dumpline.results import documents
from dumpline.results.descriptors import Descriptor
from dumpline.results.layout import Keys
from dumpline.results.records import Announcement, Catalog, GraphFile, Part, Rank, RankStep, RunEntry
from dumpline.results.revision import Revision, latest
from dumpline.submit.jobs import MEASURE_VERSION, digest_of, measure_jobs
from dumpline.submit.mixing import refuse_another_dump, refuse_another_job, steps_gone
from dumpline.submit.notices import Notices
from dumpline.submit.outbox import Enqueue, Outbox

MAX_RANK_PROBLEMS = 1_000
_PARTLY_SENT = "has been sent only in part. If nothing is still sending it, run the same command again"


@dataclass(slots=True)
class Sent:
    """What a producer has enqueued. A step is a pair of a rank and a step's number."""

    steps: set[tuple[int, int]] = field(default_factory=set)
    unchanged: set[tuple[int, int]] = field(default_factory=set)
    files: int = 0
    bytes: int = 0
    uploaded: int = 0


class Producer:
    """After `Unavailable`, offering the same things again carries on from where it stopped."""

    def __init__(self, blobs: Blobs, run: RunEntry, source: Source, path: str, enqueue: Enqueue, upload: bool) -> None:
        self._blobs, self._keys, self._run = blobs, Keys(run.id), run
        self._source, self._path, self.upload = source, path, upload
        self._outbox = Outbox(blobs, self._keys, enqueue)
        self._outbox.jobs.append(Job(run.id, "diagnose"))  # an earlier producer may have stopped short of this
        self._catalog = Catalog()
        self._known: dict[int, dict[int, RankStep]] = {}
        self._settled: set[tuple[int, int, str]] = set()
        self._graph_jobs: dict[str, Job] = {}
        self._stamp = 0
        self._notices = Notices()
        self.watching = False
        self.sent = Sent()

    def add(
        self, ranks: Iterable[FoundRank], expected: Collection[int], others: Collection[int] = (), *, ended: bool
    ) -> None:
        """Leaves what other producers sent as it is.

        `expected` are the ranks that this dump shows the job to have, and `others` any more that it is known to have.
        `ended` says that the ranks which are present will write no more.
        """
        for number, rank in enumerate(ranks):
            if rank.rank not in self._known:  # the ranks below a host's first are other hosts'
                self._recall({rank.rank, *(each for each in expected if each > rank.rank)})
            self._guard(rank, ended)
            if not number:
                self._expect({*expected, *others})
            self._offer(rank, ended)
        self._outbox.send()

    def mirror(self, ranks: Iterable[FoundRank], expected: Collection[int]) -> None:
        """Makes the run hold these ranks and nothing else, and finishes it."""
        self._recall(None)
        catalog, spans = self._catalog, to_spans(expected)
        if catalog.expected != spans or not catalog.declared_finished or not catalog.ranks.keys() <= set(expected):
            self._outbox.notes.append(Announcement(self._next_stamp(), expected=spans, replaces=True, finishes=True))
        gone = {(rank, step) for rank, steps in self._known.items() for step, each in steps.items() if each.parts}
        vanished = catalog.ranks.keys() & set(expected)
        for rank in ranks:
            self._offer(rank, ended=True)
            gone.difference_update((rank.rank, step.step) for step in rank.steps)
            vanished.discard(rank.rank)
        self._outbox.steps += [RankStep(rank, step, self._next_stamp()) for rank, step in sorted(gone)]
        for number in vanished:
            self._announce(Rank(number, 0, self._path, finished=True))
        self._outbox.send()

    def _recall(self, ranks: Collection[int] | None) -> None:
        """Reads what the store knows of ranks that are new to this producer; with None, of all."""

        def read(revision: Revision) -> tuple[Catalog, list[RankStep]]:
            return revision.catalog, [each for each in revision.rank_steps() if wanted is None or each.rank in wanted]

        wanted = None if ranks is None else set(ranks) - self._known.keys()
        catalog, entries = latest(self._blobs, self._keys, read)
        self._catalog = replace(catalog, ranks=catalog.ranks | self._catalog.ranks)
        self._known |= {rank: {} for rank in wanted or ()}
        for entry in entries:
            self._known.setdefault(entry.rank, {})[entry.step] = entry
        stamps = [each.stamp for each in entries] + [each.stamp for each in catalog.ranks.values()]
        self._stamp = max(self._stamp, catalog.replaced, catalog.reopened, *stamps)

    def _expect(self, ranks: set[int]) -> None:
        before = set(to_numbers(self._catalog.expected))
        if not ranks <= before:
            self._catalog.expected = to_spans(before | ranks)
            self._outbox.notes.append(Announcement(self._next_stamp(), expected=to_spans(ranks)))

    def _guard(self, found: FoundRank, ended: bool) -> None:
        known, old = self._known.get(found.rank, {}), self._catalog.ranks.get(found.rank)
        if old and old.location != found.location:
            refuse_another_dump(self._run.name, known, found)
        if ended and not self.watching:
            refuse_another_job(self._run.name, known, found, self._path)
        if ended and (kept := to_spans(steps_gone(known, found, self._path))):
            text = f"The run keeps {describe('step', kept)}, no longer in the dump. For a new job, use a new run's name"
            self._notices.say("kept", text)

    def _offer(self, found: FoundRank, ended: bool) -> None:
        for graph in found.graphs:
            indexed = self._catalog.graphs.get(graph.hash)
            if graph.hash not in self._graph_jobs and (indexed is None or indexed.retry):
                self._describe(graph.artifact, graph.hash, 0)
                self._graph_jobs[graph.hash] = Job(self._run.id, "index", graph.hash)
                self._outbox.jobs.append(self._graph_jobs[graph.hash])
        rank = self._rank_of(found, ended)
        for step in found.steps:
            if (found.rank, step.step, step.digest) in self._settled:
                continue
            if self._outbox.is_due():
                problems = [*rank.problems, Problem(self._path, _PARTLY_SENT)]
                self._announce(replace(rank, problems=problems, finished=False))
                self._outbox.send()
            self._step(found.rank, step)
            self._settled.add((found.rank, step.step, step.digest))
        self._announce(rank)

    def _rank_of(self, found: FoundRank, ended: bool) -> Rank:
        graphs = [GraphFile(each.name, each.hash, each.artifact.files.paths[0]) for each in found.graphs]
        problems, saved_files = found.problems, found.saved_files
        if self._run.shared and (old := self._catalog.ranks.get(found.rank)):
            names, seen = {each.name for each in graphs}, set(problems)
            graphs = [each for each in old.graphs if each.name not in names] + graphs
            saved_files = sorted({*old.saved_files, *saved_files})
            elsewhere = (each for each in old.problems if not f"{each.path}/".startswith(f"{self._path}/"))
            problems = [each for each in elsewhere if each not in seen] + problems
            held = {each.location for each in self._known.get(found.rank, {}).values() if each.parts}
            cleared = {problem for problem, locations in found.absences.items() if held.issuperset(locations)}
            problems = [each for each in problems if each not in cleared]
        if unlisted := len(problems[MAX_RANK_PROBLEMS:]):
            more = Problem(self._path, f"has {unlisted:,} more problems, which are not listed")
            problems = [*problems[:MAX_RANK_PROBLEMS], more]
        return Rank(found.rank, 0, found.location, graphs, problems, ended, saved_files, self.watching and not ended)

    def _announce(self, rank: Rank) -> None:
        old = self._catalog.ranks.get(rank.rank)
        if old is None or replace(old, stamp=0) != rank:
            self._catalog.ranks[rank.rank] = replace(rank, stamp=self._next_stamp())
            self._outbox.ranks.append(self._catalog.ranks[rank.rank])

    def _step(self, rank: int, found: FoundStep) -> None:
        known, content = self._known.setdefault(rank, {}), digest_of(found)
        entry = known.get(found.step) or RankStep(rank, found.step, 0)
        if entry.digest != content or any(summary.retry for summary in entry.summaries):
            kept = {part.digest: part for part in entry.parts if not (part.summary and part.summary.retry)}
            stamp, artifacts, parts = self._next_stamp(), found.parts(), []
            for artifact in artifacts:
                name = digest(encode(artifact), MEASURE_VERSION)
                if name not in kept:
                    self._describe(artifact, name, stamp)
                parts.append(kept.get(name) or Part(name, stamp))
            graphs = artifacts[0].graphs if artifacts else {}
            entry = known[found.step] = RankStep(rank, found.step, stamp, content, found.location, graphs, parts)
            self._outbox.steps.append(entry)
        jobs = measure_jobs(self._run.id, entry, [part for part in entry.parts if not part.summary], self._graph_jobs)
        self._outbox.jobs += jobs
        (self.sent.steps if jobs else self.sent.unchanged).add((rank, found.step))

    def _describe(self, artifact: Artifact, name: str, stamp: int) -> None:
        files, pack = artifact.files, None
        if self.upload:
            pack = write_pack(self._blobs, self._keys.pack(name, stamp), self._source, files.paths, files.sizes)
        documents.write(self._blobs, self._keys.descriptor(name, stamp), Descriptor(artifact, pack))
        self.sent.files += len(files.paths)
        self.sent.bytes += sum(files.sizes)
        self.sent.uploaded += sum(pack.lengths) if pack else 0

    def _next_stamp(self) -> int:
        """Later than anything known, even where another host's clock ran ahead."""
        self._stamp = max(time.time_ns(), self._stamp + 1)
        return self._stamp
