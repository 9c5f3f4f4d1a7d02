"""Many files in one object, for workers that cannot see the producer's disk.

A pack is the files' bytes end to end, and nothing else. Its index is kept by whoever keeps the paths.
"""

import errno
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import BinaryIO

import xxhash

from dumpline.blobs.contract import Blobs
from dumpline.blobs.read_ahead import ReadAhead
from dumpline.blobs.source import Listing, Source
from dumpline.errors import DumplineError, MissingObject, StoreError

CHUNK_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class PackIndex:
    """Where each file lies, in the order of the paths that were packed."""

    key: str
    offsets: list[int]
    lengths: list[int]
    failures: dict[int, tuple[int, str]] = field(default_factory=dict)
    """From the position of each file that could not be read to its errno and strerror."""
    digest: str = field(default="", compare=False)
    """The XXH3 of the whole pack."""


class Pruned(DumplineError):
    """The file's pack was dropped on purpose. It is no BadFile, which a reader would record as its result."""


def pruned_key(key: str) -> str:
    """Of the mark that stands in for a pack once it is pruned."""
    return f"{key}.pruned"


def is_pruned(blobs: Blobs, index: PackIndex) -> bool:
    try:
        blobs.get(pruned_key(index.key))
    except MissingObject:
        return False
    return True


def read_pack(blobs: Blobs, index: PackIndex, start: int, length: int) -> bytes:
    """Raises Pruned, and MissingObject for a pack that has gone in any other way."""
    try:
        return blobs.get_range(index.key, start, length)
    except MissingObject:
        if is_pruned(blobs, index):
            raise Pruned("was pruned from the store") from None
        raise


def write_pack(blobs: Blobs, key: str, source: Source, paths: Sequence[str], sizes: Sequence[int]) -> PackIndex:
    """Packs each file up to its listed size. One that cannot be read is recorded, and the rest are still packed."""
    index, state = PackIndex(key, [], []), xxhash.xxh3_64()

    def chunks() -> Iterator[bytes]:
        end = 0
        for position, (path, size) in enumerate(zip(paths, sizes, strict=True)):
            start = end
            try:
                for chunk in _file_chunks(source, path, size):
                    end += len(chunk)
                    state.update(chunk)
                    yield chunk
            except OSError as error:
                index.failures[position] = error.errno or errno.EIO, error.strerror or str(error)
            index.offsets.append(start)
            index.lengths.append(end - start)

    blobs.put_stream(key, _gathered(chunks()))
    return replace(index, digest=state.hexdigest())


def _file_chunks(source: Source, path: str, size: int) -> Iterator[bytes]:
    if size <= CHUNK_BYTES:
        yield source.read(path, size)
        return
    with source.open(path) as stream:
        while size and (chunk := stream.read(min(size, CHUNK_BYTES))):
            size -= len(chunk)
            yield chunk


def _gathered(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Spares a folder store one system call per small file."""
    held, size = [], 0
    for chunk in chunks:
        held.append(chunk)
        size += len(chunk)
        if size >= CHUNK_BYTES:
            yield b"".join(held)
            held, size = [], 0
    yield b"".join(held)


class PackSource:
    """Serves the packed files under their original paths."""

    def __init__(self, blobs: Blobs, index: PackIndex, paths: Sequence[str]) -> None:
        if not len(paths) == len(index.offsets) == len(index.lengths):
            raise StoreError(f"The index of {index.key} in the store {blobs.url} does not fit its {len(paths):,} files")
        self._blobs = blobs
        self._index = index
        self._pruned: Pruned | None = None
        self._positions = {path: position for position, path in enumerate(paths)}
        size = max(map(sum, zip(index.offsets, index.lengths, strict=True)), default=0)
        self._ahead = ReadAhead(self._fetch, size)

    def resolve(self, path: str) -> str:
        return path

    def is_file(self, path: str) -> bool:
        return path in self._positions

    def list(self, folder: str) -> Listing:
        """A pack keeps no times, so they are all 0."""
        prefix = folder.rstrip("/") + "/"
        below = {path[len(prefix) :]: at for path, at in self._positions.items() if path.startswith(prefix)}
        if not below:
            raise _not_found(folder)
        return Listing(
            folders=sorted({name.partition("/")[0] for name in below if "/" in name}),
            files=[(name, self._index.lengths[at], 0) for name, at in below.items() if "/" not in name],
        )

    def read(self, path: str, limit: int) -> bytes:
        start, length = self._range(path)
        return self._ahead.read(start, min(length, limit))

    def open(self, path: str) -> BinaryIO:
        return self._ahead.open(*self._range(path))

    def _range(self, path: str) -> tuple[int, int]:
        position = self._positions.get(path)
        if position is None:
            raise _not_found(path)
        if failure := self._index.failures.get(position):
            raise OSError(*failure, path)
        return self._index.offsets[position], self._index.lengths[position]

    def _fetch(self, start: int, length: int) -> bytes:
        if self._pruned:  # or each of its files would cost two requests
            raise self._pruned.with_traceback(None)
        try:
            data = read_pack(self._blobs, self._index, start, length)
        except Pruned as error:
            self._pruned = error
            raise
        if len(data) < length:
            raise StoreError(f"{self._index.key} in the store {self._blobs.url} is cut short. Push the dump again")
        return data


def _not_found(path: str) -> OSError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
