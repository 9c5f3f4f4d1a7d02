"""An artifact as it is stored for the worker that will read it."""

from dataclasses import dataclass

from dumpline.blobs.packs import PackIndex
from dumpline.model.artifacts import Artifact


@dataclass(frozen=True, slots=True)
class Descriptor:
    artifact: Artifact
    pack: PackIndex | None = None
    """Where the files are in the store, if the producer uploaded them."""
    sample: str = ""
    """A digest of the beginnings of a few of the files, which tells files that were copied from files made anew."""
