"""What a stage may reach: the store, and the dumps."""

from collections.abc import Sequence
from dataclasses import dataclass

from dumpline.blobs.packs import PackSource
from dumpline.blobs.rooted import RootedSource
from dumpline.blobs.source import Source
from dumpline.blobs.urls import open_source
from dumpline.model.artifacts import Artifact
from dumpline.model.jobs import Job
from dumpline.results import documents
from dumpline.results.descriptors import Descriptor
from dumpline.results.layout import Keys
from dumpline.results.store import Store


@dataclass(frozen=True, slots=True)
class Context:
    store: Store
    roots: Sequence[str] | None = None
    """Dumps are read only below these. None is for the local pool, which reads what its own user named."""

    def artifact(self, job: Job) -> tuple[Artifact, Source]:
        blobs = self.store.blobs
        descriptor = documents.read(blobs, Keys(job.run).descriptor(job.digest, job.stamp), Descriptor)
        paths = descriptor.artifact.files.paths
        if descriptor.pack:
            return descriptor.artifact, PackSource(blobs, descriptor.pack, paths)
        source = open_source(paths[0])
        return descriptor.artifact, source if self.roots is None else RootedSource(source, self.roots)
