"""An artifact as it is stored for the worker that will read it, alone or in a batch."""

from dataclasses import dataclass, field, replace
from functools import lru_cache

from dumpline.blobs.contract import Blobs
from dumpline.blobs.packs import PackIndex
from dumpline.model.artifacts import Artifact
from dumpline.results import documents
from dumpline.results.layout import Keys
from dumpline.results.records import Part


@dataclass(frozen=True, slots=True)
class Descriptor:
    artifact: Artifact
    pack: PackIndex | None = None
    """Where the files are in the store, if the producer uploaded them."""
    sample: str = ""
    """A digest of the beginnings of a few of the files, which tells files that were copied from files made anew."""


@dataclass(frozen=True, slots=True)
class Member:
    """The one part of a rank's step."""

    step: int
    rank: int
    digest: str
    stamp: int
    descriptor: Descriptor


@dataclass(frozen=True, slots=True)
class BatchDescriptor:
    attempt: str
    members: list[Member]
    packs: dict[int, PackIndex] = field(default_factory=dict)
    """By step. Each has the files of that step's members, in order."""

    def of_step(self, step: int) -> list[Member]:
        return [member for member in self.members if member.step == step]

    def descriptor(self, digest: str, stamp: int) -> Descriptor:
        """With its own files' places in the pack."""
        member = next(member for member in self.members if (member.digest, member.stamp) == (digest, stamp))
        if not (pack := self.packs.get(member.step)):
            return member.descriptor
        peers = self.of_step(member.step)
        start = sum(len(peer.descriptor.artifact.files.paths) for peer in peers[: peers.index(member)])
        stop = start + len(member.descriptor.artifact.files.paths)
        failures = {at - start: failure for at, failure in pack.failures.items() if start <= at < stop}
        own = PackIndex(pack.key, pack.offsets[start:stop], pack.lengths[start:stop], failures)
        return replace(member.descriptor, pack=own)


def read_descriptor(blobs: Blobs, keys: Keys, part: Part) -> Descriptor:
    if part.batch:
        return _recent_batch(blobs, keys, part.batch).descriptor(part.digest, part.stamp)
    return documents.read(blobs, keys.descriptor(part.digest, part.stamp), Descriptor)


def read_batch(blobs: Blobs, keys: Keys, batch: str) -> BatchDescriptor:
    return documents.read(blobs, keys.batch_descriptor(batch), BatchDescriptor)


_recent_batch = lru_cache(maxsize=8)(read_batch)
