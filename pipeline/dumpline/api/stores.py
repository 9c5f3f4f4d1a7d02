"""Which store a call means."""

import logging
import os

from dumpline.blobs.urls import full_url, open_blobs
from dumpline.results.store import Store

Location = str | os.PathLike[str]

DEFAULT_STORE = ".dumpline"


def store_url(store: Location | None) -> str:
    return full_url(os.fspath(store or os.environ.get("DUMPLINE_STORE") or DEFAULT_STORE))


def open_store(store: Location | None) -> Store:
    return Store(open_blobs(store_url(store)))


def open_for_writing(store: Location | None) -> Store:
    opened = open_store(store)
    for warning in opened.blobs.warnings():
        logging.getLogger("dumpline").warning(warning)
    return opened
