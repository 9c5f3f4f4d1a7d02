"""Adding, changing and removing a run's watchpoints, and replacing its ignore list."""

import json
import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from dumpline.blobs.contract import Blobs
from dumpline.errors import BadArgument
from dumpline.model.names import listed, require_watchpoint
from dumpline.results import inbox
from dumpline.results.checks import Watched
from dumpline.results.ignoring import IgnoreEntry, IgnoreList
from dumpline.results.latest import announced
from dumpline.results.layout import Keys
from dumpline.results.notes import Announcement
from dumpline.results.records import Catalog
from dumpline.results.revision import Revision

MAX_WATCHPOINTS = 256


@dataclass(frozen=True, slots=True)
class Recommended(Watched):
    """One that was asked for only as part of the recommended set. It gives way to the run's own of the same name."""


@dataclass(frozen=True, slots=True)
class Watchlist:
    """What a watchpoint file asks of a run."""

    watchpoints: Sequence[Watched] = ()
    ignore: tuple[IgnoreEntry, ...] | None = None
    """None leaves the run's own as they are."""


def change_watchpoints(blobs: Blobs, keys: Keys, asked: Watchlist, remove: Collection[str] = ()) -> list[str]:
    """Returns the names of those that were added or replaced.

    One that the run already has keeps its results, and is checked again where a file was missing or a job failed.
    """
    wanted = asked.watchpoints
    if not wanted and not remove and asked.ignore is None:
        return []

    def read(revision: Revision) -> tuple[Catalog, list[str]]:
        return revision.catalog, revision.snapshot.manifest.unread_watchpoints

    catalog, unread = announced(blobs, keys, read)
    known = catalog.watchpoints
    active = {name: each for name, each in known.items() if each.group}
    for name in remove:
        require_watchpoint(name, active)
    if (count := len({*active.keys() - set(remove), *(each.name for each in wanted)})) > MAX_WATCHPOINTS:
        raise BadArgument(f"The run would have {count:,} watchpoints; the limit is {MAX_WATCHPOINTS}.")
    new = _new(wanted, {name: each for name, each in active.items() if name not in remove})
    stamp = max([time.time_ns(), catalog.ignore.stamp + 1, *(each.stamp + 1 for each in known.values())])
    changes = {name: Watched(name, stamp) for name in remove}
    # A job that reads raw values has the statistics at hand as well.
    raw = any(each.reach == "values" for each in new)
    for each in new:
        reach = "values" if raw and each.reach == "statistics" else each.reach
        changes[each.name] = replace(each, stamp=stamp, group=f"{reach[0]}{stamp:x}", reach=reach)
    unchanged = {each.name for each in wanted} - changes.keys()
    recheck = sorted({active[name].group for name in unchanged.intersection(unread)})
    ignore = None if asked.ignore is None or asked.ignore == catalog.ignore.entries else IgnoreList(stamp, asked.ignore)
    if changes or recheck or ignore:
        inbox.post(blobs, keys, Announcement(stamp, watchpoints=list(changes.values()), recheck=recheck, ignore=ignore))
    return [each.name for each in new]


def _new(wanted: Sequence[Watched], kept: dict[str, Watched]) -> list[Watched]:
    new, edited = [], []
    for each in wanted:
        if (own := kept.get(each.name)) and json.loads(own.definition) == json.loads(each.definition):
            continue
        if own and isinstance(each, Recommended):
            edited.append(each.name)
        else:
            new.append(each)
    if edited:
        title = "The run keeps its own settings for these recommended watchpoints. To reset one, remove it first:"
        logging.getLogger("dumpline").info(listed(title, edited))
    return new
