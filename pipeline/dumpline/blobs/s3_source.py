"""A dump that lies in S3."""

import contextlib
import errno
from collections.abc import Iterator
from typing import BinaryIO

from botocore.exceptions import ClientError

from dumpline.blobs.read_ahead import MIN_WINDOW_BYTES, ReadAhead
from dumpline.blobs.s3_client import code_of, fetch, pages, s3_failures, split_url
from dumpline.blobs.source import Listing
from dumpline.model.verdict import Problem

_ABOUT_ONE_OBJECT = {
    "NoSuchKey": (errno.ENOENT, "No such file or directory"),
    "AccessDenied": (errno.EACCES, "Access denied by S3"),
    "PreconditionFailed": (errno.ESTALE, "Replaced while it was being read"),
    "InvalidObjectState": (errno.EIO, "Archived, and must be restored first"),
}


class S3Source:
    """Paths are `s3://bucket/key`, and a folder is a prefix that some key has."""

    def resolve(self, path: str) -> str:
        return "s3://{}/{}".format(*split_url(path)).rstrip("/")

    def is_file(self, path: str) -> bool:
        # The reply to a HEAD has no body, so it cannot tell a missing object from a missing bucket or a wrong key.
        try:
            self.read(path, 1)
        except (FileNotFoundError, PermissionError, IsADirectoryError):
            return False
        except OSError:
            pass
        return True

    def list(self, folder: str) -> Listing:
        bucket, key = split_url(folder)
        prefix = key and f"{key}/"
        listing, exists = Listing(), not key
        with _failures(folder):
            for page in pages(bucket, prefix, Delimiter="/"):
                for entry in page.get("CommonPrefixes", []) + page.get("Contents", []):
                    exists = True
                    name = (entry.get("Key") or entry["Prefix"])[len(prefix) :]
                    if name.rstrip("/") in ("", ".", ".."):
                        if name:  # else it is the marker that a console leaves for the folder itself
                            listing.unusable.append(Problem(f"{folder}/{name}", "has a key that is not a path"))
                    elif name.endswith("/"):
                        listing.folders.append(name[:-1])
                    else:
                        milliseconds = round(entry["LastModified"].timestamp() * 1000)
                        listing.files.append((name, entry["Size"], milliseconds * 1_000_000))
        if not exists:
            raise OSError(*_ABOUT_ONE_OBJECT["NoSuchKey"], folder)
        return listing

    def read(self, path: str, limit: int) -> bytes:
        with _failures(path):
            return fetch(*_object(path), 0, limit).data

    def open(self, path: str) -> BinaryIO:
        bucket, key = _object(path)
        with _failures(path):
            head, size, etag, _ = fetch(bucket, key, 0, MIN_WINDOW_BYTES)

        def more(start: int, length: int) -> bytes:
            with _failures(path):
                data = fetch(bucket, key, start, length, IfMatch=etag).data
            if len(data) < length:
                raise OSError(*_ABOUT_ONE_OBJECT["PreconditionFailed"], path)
            return data

        return ReadAhead(more, size, head).open(0, size)


def _object(path: str) -> tuple[str, str]:
    bucket, key = split_url(path)
    if not key:
        raise IsADirectoryError(errno.EISDIR, "Is a bucket", path)
    return bucket, key


@contextlib.contextmanager
def _failures(path: str) -> Iterator[None]:
    with s3_failures(path, "source"):
        try:
            yield
        except ClientError as error:
            if cause := _ABOUT_ONE_OBJECT.get(code_of(error)):
                raise OSError(*cause, path) from None
            raise
