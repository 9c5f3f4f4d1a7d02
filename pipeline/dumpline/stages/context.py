"""What a stage may reach: the store, and the dumps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dumpline.blobs.packs import PackIndex, PackSource
from dumpline.blobs.rooted import RootedSource
from dumpline.blobs.source import Source
from dumpline.blobs.urls import open_source
from dumpline.model.artifacts import Artifact
from dumpline.model.jobs import Job
from dumpline.results.descriptors import read_batch, read_descriptor
from dumpline.results.layout import Keys
from dumpline.results.manifest import Manifest
from dumpline.results.records import Part
from dumpline.results.store import Store
from dumpline.submit.jobs import member_jobs


@dataclass(frozen=True, slots=True)
class Context:
    store: Store
    roots: Sequence[str] | None = None
    """Dumps are read only below these. None is for the local pool, which reads what its own user named."""
    publish: Callable[[str, Manifest], None] = lambda run, manifest: None
    """Is given a run's id and manifest after each commit."""

    def artifact(self, run: str, part: Part) -> tuple[Artifact, Source]:
        descriptor = read_descriptor(self.store.blobs, Keys(run), part)
        return descriptor.artifact, self.source(descriptor.artifact.files.paths, descriptor.pack)

    def artifact_of(self, job: Job) -> tuple[Artifact, Source]:
        """For a batch, that of its first member."""
        if job.is_batch:
            job = member_jobs(job, read_batch(self.store.blobs, Keys(job.run), job.batch).members)[0]
        return self.artifact(job.run, Part(job.digest, job.stamp, batch=job.batch))

    def source(self, paths: Sequence[str], pack: PackIndex | None) -> Source:
        if pack:
            return PackSource(self.store.blobs, pack, paths)
        source = open_source(paths[0])
        return source if self.roots is None else RootedSource(source, self.roots)
