"""How far a run has got, by its store alone."""

from dataclasses import dataclass

from dumpline.errors import RunNotFound, StoreError
from dumpline.results import inbox
from dumpline.results.layout import Keys
from dumpline.results.records import RunEntry
from dumpline.results.snapshot import Snapshot
from dumpline.results.store import Store


@dataclass(frozen=True, slots=True)
class RunProgress:
    revision: int = 0
    """It grows whenever any answer about the run may have changed."""
    busy: bool = False
    """Whether some work has no result yet."""
    parts: int = 0
    """Each is a rank's step, or a piece of a large one."""
    measured_parts: int = 0
    waiting_jobs: int = 0


def progress_of(store: Store, entry: RunEntry) -> RunProgress:
    """A run that cannot be read has made none. Its summary says why."""
    keys = Keys(entry.id)
    try:
        unfolded = inbox.has_announcements(store.blobs, keys)  # first: a note that is gone by then is in the manifest
        manifest = Snapshot(store.blobs, keys).manifest
    except (RunNotFound, StoreError):
        return RunProgress()
    parts = sum(page.tally.parts for page in manifest.pages)
    measured = parts - sum(page.tally.waiting for page in manifest.pages)
    return RunProgress(manifest.revision, unfolded or manifest.waiting > 0, parts, measured, manifest.waiting)
