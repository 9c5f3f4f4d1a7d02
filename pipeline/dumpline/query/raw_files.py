"""Exact ranges of a dump's file, wherever it lies: on a disk, in S3, or in an uploaded pack."""

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import NamedTuple

from dumpline.blobs.contract import Blobs
from dumpline.blobs.folder import FolderBlobs
from dumpline.blobs.packs import read_pack
from dumpline.errors import BadFile
from dumpline.formats.placement import ReadRange
from dumpline.results.descriptors import Descriptor

_REPLACED = "was replaced while it was being read"


class RawFile(NamedTuple):
    read: ReadRange
    size: int
    untouched: bool
    """Whether it has the size and time that it had when it was listed."""
    remote: bool


@contextlib.contextmanager
def open_raw(blobs: Blobs, descriptor: Descriptor, file: int) -> Iterator[RawFile]:
    """Raises OSError, Pruned, and MissingObject for a pack that has gone."""
    files = descriptor.artifact.files
    path, listed = files.paths[file], (files.sizes[file], files.times[file])
    if pack := descriptor.pack:

        def read(start: int, length: int) -> bytes:
            return _whole(read_pack(blobs, pack, pack.offsets[file] + start, length), length)

        yield RawFile(read, pack.lengths[file], untouched=True, remote=not isinstance(blobs, FolderBlobs))
    elif path.startswith("s3://"):
        yield _in_s3(path, listed)
    else:
        handle = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a pipe in the file's place must not hang the reader
        try:
            yield _on_disk(handle, listed)
        finally:
            os.close(handle)


def _on_disk(handle: int, listed: tuple[int, int]) -> RawFile:
    def stamp() -> tuple[int, int]:
        status = os.fstat(handle)
        return status.st_size, status.st_mtime_ns

    opened = stamp()

    def read(start: int, length: int) -> bytes:
        data = os.pread(handle, length, start)
        if stamp() != opened:
            raise BadFile(_REPLACED)
        return _whole(data, length)

    return RawFile(read, opened[0], untouched=opened == listed, remote=False)


def _in_s3(path: str, listed: tuple[int, int]) -> RawFile:
    from botocore.exceptions import ClientError  # boto3 is slow to import

    from dumpline.blobs.s3_client import client, code_of, fetch, s3_failures, split_url

    bucket, key = split_url(path)
    with s3_failures(path, "source"):
        # A HEAD gives the time in whole seconds, and the scan had it from a listing, in milliseconds.
        entries = client().list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents")
    if not entries or entries[0]["Key"] != key:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    entry = entries[0]

    def read(start: int, length: int) -> bytes:
        with s3_failures(path, "source"):
            try:
                return _whole(fetch(bucket, key, start, length, IfMatch=entry["ETag"]).data, length)
            except ClientError as error:
                if code_of(error) in ("PreconditionFailed", "NoSuchKey"):
                    raise BadFile(_REPLACED) from None
                raise

    stamp = entry["Size"], round(entry["LastModified"].timestamp() * 1000) * 1_000_000
    return RawFile(read, entry["Size"], untouched=stamp == listed, remote=True)


def _whole(data: bytes, length: int) -> bytes:
    if len(data) < length:
        raise BadFile("is cut short")
    return data
