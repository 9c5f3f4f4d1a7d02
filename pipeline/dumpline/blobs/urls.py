"""From a URL or path to the backend that serves it."""

import os

from dumpline.blobs.contract import Blobs
from dumpline.blobs.folder import FolderBlobs
from dumpline.blobs.source import LocalSource, Source
from dumpline.errors import BadArgument


def open_blobs(url: str) -> Blobs:
    scheme, separator, _ = url.partition("://")
    if not separator:
        return FolderBlobs(os.path.expanduser(url))
    raise BadArgument(f"A store is a folder; {scheme}:// is not supported")


def open_source(location: str) -> Source:
    return LocalSource()
