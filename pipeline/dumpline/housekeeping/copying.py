"""Copying a run to another store. It keeps its id, so every key stays true and a second try finds the first's work."""

import contextlib

from dumpline.blobs.packs import is_pruned, pruned_key
from dumpline.errors import BadArgument, MissingObject, RunNotFound, StoreError
from dumpline.housekeeping.walking import walk
from dumpline.results import inbox
from dumpline.results.inventory import Item, pack_pieces
from dumpline.results.layout import Keys
from dumpline.results.records import RunEntry
from dumpline.results.snapshot import Snapshot, consistently
from dumpline.results.store import Store


def copy_run(source: Store, entry: RunEntry, target: Store) -> None:
    keys = Keys(entry.id)
    if source.blobs.url == target.blobs.url:
        raise BadArgument(f"The run {entry.name!r} is in {target.blobs.url} already. Name another store.")

    def is_there(snapshot: Snapshot) -> bool:
        if (other := target.lookup(entry.name)) is None:
            return False
        with contextlib.suppress(RunNotFound, StoreError):
            if other == entry and Snapshot(target.blobs, keys).stored == snapshot.stored:
                return True
        what = "another state of the run" if other.id == entry.id else "another run named"
        raise BadArgument(f"The store {target.blobs.url} has {what} {entry.name!r}. Delete it there first.")

    def copy(snapshot: Snapshot) -> None:
        if snapshot.manifest.waiting or not snapshot.manifest.revision or inbox.has_announcements(source.blobs, keys):
            raise BadArgument(
                f"The run {entry.name!r} has queued work, which a copy would never get. "
                "Copy it once its results are in; dumpline retry requeues work that was lost."
            )
        if is_there(snapshot):
            return
        leftovers = _copy_objects(snapshot, target)
        if not is_there(snapshot):
            target.blobs.delete([keys.deleted, *leftovers])
            target.blobs.put(keys.manifest, snapshot.stored)
            if not target.enter(entry):
                is_there(snapshot)

    consistently(source.blobs, keys, copy)


def _copy_objects(snapshot: Snapshot, target: Store) -> set[str]:
    """Returns the keys from an earlier try that this revision doesn't name."""
    source, keys, blobs = snapshot.blobs, snapshot.keys, target.blobs
    earlier = set(blobs.keys(keys.root))

    def visit(item: Item) -> list[Item]:
        if item.pack and is_pruned(source, item.pack):
            earlier.discard(pruned_key(item.key))
            blobs.put(pruned_key(item.key), b"")
            return []
        if item.key in earlier:
            earlier.discard(item.key)
            with contextlib.suppress(StoreError):
                return item.check(blobs)
        if item.pack:
            try:
                blobs.put_stream(item.key, pack_pieces(source, item.pack))
            except MissingObject:
                if not is_pruned(source, item.pack):
                    raise
                return visit(item)
            return []
        named = item.inspect(data := source.get(item.key))
        blobs.put(item.key, data)
        return named

    walk(snapshot, visit)
    for key in source.keys(keys.told):
        earlier.discard(key)
        blobs.put(key, b"")
    return earlier
