"""Keeps a worker's reads below its source roots."""

import errno
import os
from collections.abc import Iterable
from typing import BinaryIO

from dumpline.blobs.source import Listing, Source


class OutsideRoots(PermissionError):
    """The worker's settings forbid the path, whatever the file's own permissions."""


class RootedSource:
    """Refuses every path that does not resolve to a root or below one. With no roots, that is every path.

    Roots may mix folders and `s3://` prefixes. Each folder is resolved once, so make one of these per job.
    """

    def __init__(self, source: Source, roots: Iterable[str]) -> None:
        self._source = source
        self._roots = [root for root in roots if root]  # an empty one would resolve to the working folder
        self._prefixes: tuple[str, ...] | None = None
        self._folders: dict[str, str] = {}

    def resolve(self, path: str) -> str:
        real = self._real(path)
        if self._prefixes is None:
            alike = [root for root in self._roots if root.startswith("s3://") == real.startswith("s3://")]
            self._prefixes = tuple(self._source.resolve(root).rstrip("/") + "/" for root in alike)
        if not f"{real}/".startswith(self._prefixes):
            roots = ", ".join(self._roots) or "none"
            raise OutsideRoots(errno.EACCES, f"It is outside the worker's source roots ({roots})", path)
        return real

    def is_file(self, path: str) -> bool:
        return self._source.is_file(self.resolve(path))

    def list(self, folder: str) -> Listing:
        return self._source.list(self.resolve(folder))

    def read(self, path: str, limit: int) -> bytes:
        return self._source.read(self.resolve(path), limit)

    def open(self, path: str) -> BinaryIO:
        return self._source.open(self.resolve(path))

    def _real(self, path: str) -> str:
        """As the source's `resolve`, with one system call for a local file instead of one for each level."""
        folder, _, name = path.rpartition("/")
        if not folder.startswith("/") or name in ("", ".", ".."):
            return self._settled(path)
        if folder not in self._folders:
            self._folders[folder] = self._settled(folder).rstrip("/")
        real = f"{self._folders[folder]}/{name}"
        return self._settled(real) if os.path.islink(real) else real

    def _settled(self, path: str) -> str:
        # At a link that loops, `realpath` gives up and leaves the links after it unresolved.
        real = self._source.resolve(path)
        if real != path and self._source.resolve(real) != real:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        return real
