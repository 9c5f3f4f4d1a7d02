"""Finding the checks that an earlier server left unfinished, without getting in the way of other processes."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from dumpline.blobs.urls import open_source
from dumpline.errors import DumplineError, RunNotFound, StoreError
from dumpline.query.verdicts import has_queued_work
from dumpline.results import inbox
from dumpline.results.descriptors import read_descriptor
from dumpline.results.latest import latest
from dumpline.results.layout import Keys
from dumpline.results.records import RankStep, RunEntry
from dumpline.results.revision import Revision
from dumpline.results.snapshot import Snapshot
from dumpline.results.store import Store


@dataclass(frozen=True, slots=True)
class Stalled:
    """A run that has watchpoints or an ignore list, and queued work, and on which nobody is seen to be working."""

    entry: RunEntry
    ingesting: bool
    """Whether some steps have yet to be measured. Whoever measures them checks them too."""
    unreadable: str | None
    """A dump that its watchpoints read, and this process cannot."""


class UnfinishedChecks:
    """Follows the runs that had queued work when it first looked. It only reads the store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._names: set[str] | None = None
        self._activity: dict[str, object] = {}
        self._handled: dict[str, object] = {}

    @property
    def all_done(self) -> bool:
        return self._names == set()

    def look(self, handle: Callable[[Stalled], None]) -> None:
        """Hands over each run that has not moved since the last look, once until it moves. Raises Unavailable."""
        if self._names is None:
            self._names = set(self._store.names())
        for name in sorted(self._names):
            with contextlib.suppress(RunNotFound, StoreError):  # the list of runs reports a damaged one
                if (entry := self._store.lookup(name)) and has_queued_work(self._store.blobs, Keys(entry.id)):
                    self._look_at(entry, handle)
                    continue
            self._names.remove(name)

    def _look_at(self, entry: RunEntry, handle: Callable[[Stalled], None]) -> None:
        blobs, keys = self._store.blobs, Keys(entry.id)
        activity = inbox.last_noted(blobs, keys), Snapshot(blobs, keys).manifest.revision
        if activity == self._activity.get(entry.id) != self._handled.get(entry.id):
            if stalled := latest(blobs, keys, lambda revision: _stalled(entry, revision)):
                handle(stalled)
            self._handled[entry.id] = activity
        self._activity[entry.id] = activity


def _stalled(entry: RunEntry, revision: Revision) -> Stalled | None:
    if not revision.catalog.watchpoints and not revision.catalog.ignore.stamp:
        return None
    newest: dict[int, RankStep] = {}
    for each in (each for each in revision.rank_steps() if each.parts):
        if not each.measured or each.pending:
            return Stalled(entry, ingesting=True, unreadable=None)
        newest[each.rank] = max(newest.get(each.rank, each), each, key=lambda entry: entry.stamp)
    needed = newest.values() if "values" in revision.catalog.groups.values() else ()
    unreadable = next(filter(None, (_unreadable(revision.snapshot, each) for each in needed)), None)
    return Stalled(entry, ingesting=False, unreadable=unreadable)


def _unreadable(snapshot: Snapshot, step: RankStep) -> str | None:
    """One file stands for its rank's dump."""
    descriptor = read_descriptor(snapshot.blobs, snapshot.keys, step.parts[0])
    if descriptor.pack:
        return None
    path = descriptor.artifact.files.paths[0]
    try:
        open_source(path).read(path, 1)
    except (OSError, DumplineError):
        return path
    return None
