"""Reading all of a run to find what is damaged or missing, and dropping that which can be made again."""

from dataclasses import replace
from typing import NamedTuple

from dumpline.blobs.contract import Blobs
from dumpline.errors import MissingObject, RunNotFound, StoreError
from dumpline.housekeeping.walking import walk
from dumpline.model.codec import encode
from dumpline.results import documents, inbox
from dumpline.results.inventory import Item, Role, notes_of
from dumpline.results.layout import Keys, run_key
from dumpline.results.manifest import PageRef
from dumpline.results.notes import Announcement
from dumpline.results.retrying import Tries
from dumpline.results.snapshot import Snapshot
from dumpline.results.store import Store
from dumpline.results.volumes import all_index_keys, opened


class Damage(NamedTuple):
    key: str
    role: Role
    missing: bool


def find_damage(store: Store, name: str) -> tuple[int, list[Damage]]:
    """The number of objects that were read, and those that are not sound, by key."""
    try:
        entry = store.find(name)
    except StoreError:
        return 1, [Damage(run_key(name), "result", False)]
    keys, sound = Keys(entry.id), set[int]()
    suspects: set[str] = set()
    stored, found, count = b"", list[Damage](), 0
    tries = Tries(store.blobs, "verify a run that keeps changing")
    while True:
        try:
            snapshot = Snapshot(store.blobs, keys)
        except (RunNotFound, StoreError) as error:
            store.find(name)  # it may have been deleted meanwhile
            return 2, [Damage(keys.manifest, "result", isinstance(error, RunNotFound))]
        if snapshot.stored != stored:
            stored, (count, found) = snapshot.stored, _survey(snapshot, sound)
        # A writer deletes what it replaces. An object is lost only if it is still named after it was found missing.
        missing = {each.key for each in found if each.missing}
        if missing <= suspects:
            return 2 + count, sorted(found)
        suspects |= missing
        tries.failed()


def _survey(snapshot: Snapshot, sound: set[int]) -> tuple[int, list[Damage]]:
    """`sound` holds a hash of each key that need not be read again."""
    found: list[Damage] = []
    visits: list[None] = []

    def visit(item: Item) -> list[Item]:
        visits.append(None)
        if hash(item.key) in sound:
            return []
        try:
            named = item.check(snapshot.blobs)
        except StoreError as error:
            found.append(Damage(item.key, item.role, isinstance(error, MissingObject)))
            return []
        if not named:
            sound.add(hash(item.key))
        return named

    walk(snapshot, visit)
    for note in notes_of(snapshot.blobs, snapshot.keys):
        visit(note)
    return len(visits), [each for each in found if not (each.role == "note" and each.missing)]


def repairable(damage: list[Damage]) -> set[str]:
    """While a result is damaged, a tile may hold the only good copy of its rows."""
    roles = ("shortcut",) if any(each.role in ("result", "note") for each in damage) else ("shortcut", "tile")
    return {each.key for each in damage if each.role in roles}


def drop(blobs: Blobs, keys: Keys, damaged: set[str]) -> None:
    """Writes a revision that doesn't name those. The next commit plans their tiles again."""
    tries = Tries(blobs, "replace a run's manifest")
    while not _swapped(Snapshot(blobs, keys), damaged):
        tries.failed()  # another writer came first
    inbox.post(blobs, keys, Announcement(0))


def _swapped(snapshot: Snapshot, damaged: set[str]) -> bool:
    blobs, keys = snapshot.blobs, snapshot.keys
    old = opened(blobs, snapshot.manifest)  # the next commit makes volumes again
    folders, retired = {f"{key.rpartition('/')[0]}/" for key in damaged}, {*old.retired, *damaged}
    lanes = []
    for lane in old.lanes:
        gone = [each for each in lane.tiles if keys.tile(lane.kind, lane.block, each) in folders]
        gone += [each for each in lane.planned if any(map(each.overlaps, gone))]
        retired.update(keys.builds(lane.kind, lane.block, each) for each in gone)
        tiles, planned = ([tile for tile in each if tile not in gone] for each in (lane.tiles, lane.planned))
        lanes.append(replace(lane, tiles=tiles, planned=planned))
    catalog = old.catalog
    if any(key.startswith(f"{keys.root}index/memory-") for key in damaged):
        memories = [each for each in snapshot.catalog.memories if each.key not in damaged]
        documents.write(blobs, catalog := keys.new_index("catalog"), replace(snapshot.catalog, memories=memories))

    def sound(pages: list[PageRef]) -> list[PageRef]:
        return [replace(ref, checkpoint="") if ref.checkpoint in damaged else ref for ref in pages]

    attempts = [replace(ref, abandoned=sound(ref.abandoned)) for ref in old.attempts]
    new = replace(old, revision=old.revision + 1, catalog=catalog, pages=sound(old.pages), attempts=attempts)
    checkpoints = {place: ref for place, ref in old.diagnosed.checkpoints.items() if ref.key not in damaged}
    new = replace(new, diagnosed=replace(old.diagnosed, checkpoints=checkpoints))
    new = replace(
        new, lanes=lanes, retired=sorted(retired | (all_index_keys(blobs, snapshot.manifest) - new.index_keys))
    )
    return blobs.swap(keys.manifest, snapshot.stored, encode(new))
