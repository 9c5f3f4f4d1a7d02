"""From a URL or path to the backend that serves it. redis and boto3 are slow to import, so they wait until needed."""

import functools
import os
import re

from dumpline.blobs.contract import Blobs
from dumpline.blobs.folder import FolderBlobs
from dumpline.blobs.source import LocalSource, Source
from dumpline.errors import BadArgument

_MISTYPED = re.compile(r"(?:rediss?|s3)(?::|//)|[^/]*:[^/]*@", re.IGNORECASE)


def full_url(url: str) -> str:
    """A store's URL as it is, or its folder's absolute path."""
    if "://" in url:
        return url
    if _MISTYPED.match(url):  # not quoted, since it may hold a password
        raise BadArgument("The store looks like a mistyped URL. Write redis://... or s3://..., or ./ before a folder.")
    return os.path.abspath(os.path.expanduser(url))


def open_blobs(url: str) -> Blobs:
    """Touches no server. A process gets the same object for the same store, and threads can share it."""
    return _open(full_url(url), os.getpid())


def open_source(location: str) -> Source:
    scheme, separator, _ = location.partition("://")
    if not separator:
        return LocalSource()
    if scheme == "s3":
        from dumpline.blobs.s3_source import S3Source

        return S3Source()
    raise BadArgument(f"A dump is read from a path or s3://; {scheme}:// is not supported")


@functools.lru_cache(maxsize=32)
def _open(url: str, process: int) -> Blobs:
    scheme, separator, _ = url.partition("://")
    if not separator:
        return FolderBlobs(url)
    if scheme in ("redis", "rediss"):
        from dumpline.blobs.redis import RedisBlobs

        return RedisBlobs(url)
    if scheme == "s3":
        from dumpline.blobs.s3 import S3Blobs

        return S3Blobs(url)
    raise BadArgument(f"A store is a folder, redis://, rediss:// or s3://; {scheme}:// is not supported")
