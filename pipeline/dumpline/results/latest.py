"""Reading a run as it will be once the notes that wait in its inbox have been committed."""

from collections.abc import Callable, Collection
from typing import TypeVar

from dumpline.blobs.contract import Blobs
from dumpline.results.inbox import collect
from dumpline.results.layout import Keys
from dumpline.results.revision import Revision
from dumpline.results.snapshot import consistently

T = TypeVar("T")


def latest(blobs: Blobs, keys: Keys, read: Callable[[Revision], T]) -> T:
    """`read` of all that the store knows of a run, but for the light steps that wait."""
    notes = collect(blobs, keys)  # first: a note that is gone by then is in the manifest
    return consistently(blobs, keys, lambda snapshot: read(Revision(snapshot, notes)))


def announced(blobs: Blobs, keys: Keys, read: Callable[[Revision], T], ranks: Collection[int] = ()) -> T:
    """The same at less cost: it reads no result that waits, and folds in only those ranks' steps."""
    notes = collect(blobs, keys, most_outcomes=0)
    return consistently(blobs, keys, lambda snapshot: read(Revision(snapshot, notes, ranks)))
