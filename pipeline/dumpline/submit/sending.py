"""Describing a dump's graphs and steps in the store, uploading them if need be, and asking for their jobs."""

import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from dumpline.blobs.contract import Blobs
from dumpline.blobs.packs import PackIndex, write_pack
from dumpline.blobs.source import Source
from dumpline.formats.contract import FoundGraph
from dumpline.model.artifacts import Artifact, Files
from dumpline.model.codec import digest, encode
from dumpline.model.jobs import Job
from dumpline.model.spans import Spans
from dumpline.results import documents
from dumpline.results.descriptors import BatchDescriptor, Descriptor, Member
from dumpline.results.layout import Keys
from dumpline.results.records import Part, RankStep
from dumpline.submit.batching import SmallStep, batches_of, is_small
from dumpline.submit.holdings import Holdings
from dumpline.submit.jobs import MEASURE_VERSION, digest_of, measure_jobs
from dumpline.submit.outbox import Outbox
from dumpline.submit.sightings import Sighting, sample_of


@dataclass(slots=True)
class Sent:
    """What a producer has enqueued. A step goes by its attempt's name, its rank and its number."""

    steps: set[tuple[str, int, int]] = field(default_factory=set)
    unchanged: set[tuple[str, int, int]] = field(default_factory=set)
    light: dict[tuple[str, int], Spans] = field(default_factory=dict)
    """By attempt and rank, the light steps. Those that it has seen are all that it has found."""
    light_seen: dict[tuple[str, int], Spans] = field(default_factory=dict)
    files: int = 0
    bytes: int = 0
    uploaded: int = 0


class Sender:
    def __init__(self, blobs: Blobs, keys: Keys, source: Source, outbox: Outbox, holdings: Holdings) -> None:
        self._blobs, self._keys, self._source, self._outbox, self._holdings = blobs, keys, source, outbox, holdings
        self._graph_jobs: dict[str, Job] = {}
        self._small: dict[tuple[str, int, int], SmallStep] = {}
        """The new steps that wait for their batch."""
        self.upload, self.batches = False, True
        self.sent = Sent()

    def graph(self, graph: FoundGraph) -> None:
        indexed = self._holdings.catalog.graphs.get(graph.hash)
        if graph.hash not in self._graph_jobs and (indexed is None or indexed.retry):
            self._describe(graph.artifact, graph.hash, 0, self.upload)
            self._graph_jobs[graph.hash] = Job(self._keys.run, "index", graph.hash)
            self._outbox.jobs.append(self._graph_jobs[graph.hash])

    def step(self, rank: int, sighting: Sighting, attempt: str) -> None:
        """Sends what is new of it or could not be read, and asks again for the jobs that have no result."""
        place = attempt, rank, sighting.step
        if place in self._small:
            self.flush()
        entry = self._holdings.steps(attempt, rank).get(sighting.step)
        if entry is None and self.batches and is_small(sighting.artifacts):
            self._hold(rank, sighting, attempt)
            self.sent.steps.add(place)
            return
        if entry is None or not sighting.is_known or any(map(_failed, entry.versions[-1].parts)):
            entry = self._with_version(rank, sighting, attempt, entry)
        jobs = []
        for version in entry.versions:
            unmeasured = [part for part in version.parts if not part.summary]
            jobs += measure_jobs(self._keys.run, version, unmeasured, self._graph_jobs)
        self._outbox.jobs += [replace(job, urgent=sighting.found.urgent) for job in jobs]
        (self.sent.steps if jobs else self.sent.unchanged).add(place)

    def flush(self) -> None:
        """Sends the small steps that wait."""
        ranks = max(
            (len(self._holdings.roster(name).all_ranks) for name in {name for name, _, _ in self._small}), default=1
        )
        for batch in batches_of(list(self._small.values()), max(ranks, len({rank for _, rank, _ in self._small}))):
            for entry in self._described(batch):
                del self._small[entry.attempt, entry.rank, entry.step]
                self._holdings.put(entry)
                self._holdings.unsent.pop(entry.parts[0].stamp)
                self._outbox.steps.append(entry)
                [job] = measure_jobs(self._keys.run, entry, entry.parts, self._graph_jobs)
                self._outbox.jobs.append(replace(job, urgent=batch[0].urgent))

    def _hold(self, rank: int, sighting: Sighting, attempt: str) -> None:
        [artifact], stamp = sighting.artifacts, self._holdings.next_stamp()
        entry = _version(rank, sighting, attempt, stamp, [Part(_name_of(artifact), stamp)])
        self._small[attempt, rank, entry.step] = SmallStep(entry, artifact, self.upload, sighting.found.urgent)
        self._holdings.unsent[stamp] = Descriptor(artifact)
        self._holdings.put(entry)

    def _described(self, batch: list[SmallStep]) -> list[RankStep]:
        """The steps as they are to be announced."""
        first = batch[0].entry.parts[0]
        if len(batch) == 1:
            self._describe(batch[0].artifact, first.digest, first.stamp, batch[0].upload)
            return [batch[0].entry]
        name, members, packs = digest(first.digest, first.stamp, os.urandom(8)), [], {}
        for step, peers in itertools.groupby(batch, lambda small: small.entry.step):
            files = Files()
            for entry, artifact, *_ in peers:
                descriptor = Descriptor(artifact, sample=sample_of(artifact.files, self._source))
                members.append(Member(step, entry.rank, entry.parts[0].digest, entry.stamp, descriptor))
                files.paths.extend(artifact.files.paths)
                files.sizes.extend(artifact.files.sizes)
            if batch[0].upload:
                packs[step] = write_pack(
                    self._blobs, self._keys.pack(name, step), self._source, files.paths, files.sizes
                )
        documents.write(
            self._blobs, self._keys.batch_descriptor(name), BatchDescriptor(batch[0].entry.attempt, members, packs)
        )
        self._count([small.artifact.files for small in batch], packs.values())
        return [replace(entry, parts=[replace(entry.parts[0], batch=name)]) for entry, *_ in batch]

    def _with_version(self, rank: int, sighting: Sighting, attempt: str, entry: RankStep | None) -> RankStep:
        held = [part for version in entry.versions for part in version.parts] if entry else []
        kept = {part.digest: part for part in held if not _failed(part) and not part.trimmed}
        # The new version may take the place of files that were uploaded, whose values the run must still have.
        upload = self.upload or bool(entry and any(each.pack for each in self._holdings.descriptors(entry)))
        stamp, parts = self._holdings.next_stamp(), []
        for artifact in sighting.artifacts:
            name = _name_of(artifact)
            if name not in kept:
                self._describe(artifact, name, stamp, upload)
            parts.append(kept.get(name) or Part(name, stamp))
        if entry and parts == entry.versions[-1].parts:
            return entry
        self._outbox.steps.append(version := _version(rank, sighting, attempt, stamp, parts))
        self._holdings.put(entry := replace(entry, pending=[*entry.pending, version]) if entry else version)
        return entry

    def _describe(self, artifact: Artifact, name: str, stamp: int, upload: bool) -> None:
        files, pack = artifact.files, None
        if upload:
            pack = write_pack(self._blobs, self._keys.pack(name, stamp), self._source, files.paths, files.sizes)
        sample = sample_of(files, self._source) if stamp else ""  # a graph is known by its hash
        documents.write(self._blobs, self._keys.descriptor(name, stamp), Descriptor(artifact, pack, sample))
        self._count([files], [pack] if pack else [])

    def _count(self, files: list[Files], packs: Iterable[PackIndex]) -> None:
        self.sent.files += sum(len(own.paths) for own in files)
        self.sent.bytes += sum(sum(own.sizes) for own in files)
        self.sent.uploaded += sum(sum(pack.lengths) for pack in packs)


def _name_of(artifact: Artifact) -> str:
    return digest(encode(artifact), MEASURE_VERSION)


def _version(rank: int, sighting: Sighting, attempt: str, stamp: int, parts: list[Part]) -> RankStep:
    found, graphs = sighting.found, sighting.artifacts[0].graphs if sighting.artifacts else {}
    known_by = found.listing or found.digest, list(found.folders)
    return RankStep(rank, found.step, stamp, digest_of(found), found.location, graphs, parts, attempt, *known_by)


def _failed(part: Part) -> bool:
    return bool(part.summary and part.summary.retry)
