"""Describing a dump's graphs and steps in the store, uploading them if need be, and asking for their jobs."""

from dataclasses import dataclass, field, replace

from dumpline.blobs.contract import Blobs
from dumpline.blobs.packs import write_pack
from dumpline.blobs.source import Source
from dumpline.formats.contract import FoundGraph
from dumpline.model.artifacts import Artifact
from dumpline.model.codec import digest, encode
from dumpline.model.jobs import Job
from dumpline.results import documents
from dumpline.results.descriptors import Descriptor
from dumpline.results.layout import Keys
from dumpline.results.records import Part, RankStep
from dumpline.submit.holdings import Holdings
from dumpline.submit.jobs import MEASURE_VERSION, digest_of, measure_jobs
from dumpline.submit.outbox import Outbox
from dumpline.submit.sightings import Sighting, sample_of


@dataclass(slots=True)
class Sent:
    """What a producer has enqueued. A step goes by its attempt's name, its rank and its number."""

    steps: set[tuple[str, int, int]] = field(default_factory=set)
    unchanged: set[tuple[str, int, int]] = field(default_factory=set)
    files: int = 0
    bytes: int = 0
    uploaded: int = 0


class Sender:
    def __init__(self, blobs: Blobs, keys: Keys, source: Source, outbox: Outbox, holdings: Holdings) -> None:
        self._blobs, self._keys, self._source, self._outbox, self._holdings = blobs, keys, source, outbox, holdings
        self._graph_jobs: dict[str, Job] = {}
        self.upload = False
        self.sent = Sent()

    def graph(self, graph: FoundGraph) -> None:
        indexed = self._holdings.catalog.graphs.get(graph.hash)
        if graph.hash not in self._graph_jobs and (indexed is None or indexed.retry):
            self._describe(graph.artifact, graph.hash, 0, self.upload)
            self._graph_jobs[graph.hash] = Job(self._keys.run, "index", graph.hash)
            self._outbox.jobs.append(self._graph_jobs[graph.hash])

    def step(self, rank: int, sighting: Sighting, attempt: str) -> None:
        """Sends what is new of it or could not be read, and asks again for the jobs that have no result."""
        entry = self._holdings.steps(attempt, rank).get(sighting.step)
        if entry is None or not sighting.is_known or any(map(_failed, entry.versions[-1].parts)):
            entry = self._with_version(rank, sighting, attempt, entry)
        jobs = []
        for version in entry.versions:
            unmeasured = [part for part in version.parts if not part.summary]
            jobs += measure_jobs(self._keys.run, version, unmeasured, self._graph_jobs)
        self._outbox.jobs += jobs
        (self.sent.steps if jobs else self.sent.unchanged).add((attempt, rank, sighting.step))

    def _with_version(self, rank: int, sighting: Sighting, attempt: str, entry: RankStep | None) -> RankStep:
        held = [part for version in entry.versions for part in version.parts] if entry else []
        kept = {part.digest: part for part in held if not _failed(part) and not part.trimmed}
        # The new version may take the place of files that were uploaded, whose values the run must still have.
        upload = self.upload or bool(entry and any(each.pack for each in self._holdings.descriptors(entry)))
        found, stamp, parts = sighting.found, self._holdings.next_stamp(), []
        for artifact in sighting.artifacts:
            name = digest(encode(artifact), MEASURE_VERSION)
            if name not in kept:
                self._describe(artifact, name, stamp, upload)
            parts.append(kept.get(name) or Part(name, stamp))
        if entry and parts == entry.versions[-1].parts:
            return entry
        graphs = sighting.artifacts[0].graphs if sighting.artifacts else {}
        version = RankStep(rank, found.step, stamp, digest_of(found), found.location, graphs, parts, attempt)
        version = replace(version, listing=found.listing or found.digest, folders=list(found.folders))
        self._outbox.steps.append(version)
        self._holdings.put(entry := replace(entry, pending=[*entry.pending, version]) if entry else version)
        return entry

    def _describe(self, artifact: Artifact, name: str, stamp: int, upload: bool) -> None:
        files, pack = artifact.files, None
        if upload and not artifact.inline:
            pack = write_pack(self._blobs, self._keys.pack(name, stamp), self._source, files.paths, files.sizes)
        sample = sample_of(files, self._source) if stamp and not artifact.inline else ""  # a graph is known by its hash
        documents.write(self._blobs, self._keys.descriptor(name, stamp), Descriptor(artifact, pack, sample))
        self.sent.files += len(files.paths)
        self.sent.bytes += sum(files.sizes)
        self.sent.uploaded += sum(pack.lengths) if pack else 0


def _failed(part: Part) -> bool:
    return bool(part.summary and part.summary.retry)
