"""A lock in a store, for servers that must read and then write as one step."""

import contextlib
import os
import time
from collections.abc import Iterator

from dumpline.blobs.contract import Blobs
from dumpline.errors import MissingObject, Unavailable

POLL_SECONDS = 0.02
ABANDONED_SECONDS = 15.0
"""A holder that has kept the lock for this long is taken for dead."""


@contextlib.contextmanager
def locked(blobs: Blobs, key: str) -> Iterator[None]:
    """The object at `key` names the holder, and exists only while there is one."""
    token, holder, since = os.urandom(12).hex().encode(), None, time.monotonic()
    # The holder is read back, because a swap that was sent twice reports failure after it has succeeded.
    while (found := _holder(blobs, key)) != token:
        if found != holder:
            holder, since = found, time.monotonic()
        if (waited := time.monotonic() - since) > 2 * ABANDONED_SECONDS:
            raise Unavailable(f"The store keeps refusing to write the lock {key}. Does it support conditional writes?")
        is_free = holder is None or waited > ABANDONED_SECONDS
        if not (is_free and blobs.swap(key, holder, token)):
            time.sleep(POLL_SECONDS)
    try:
        yield
    finally:
        if _holder(blobs, key) == token:
            blobs.delete([key])


def _holder(blobs: Blobs, key: str) -> bytes | None:
    try:
        return blobs.get(key)
    except MissingObject:
        return None
