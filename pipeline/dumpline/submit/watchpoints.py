"""Adding, changing and removing a run's watchpoints."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from dumpline.blobs.contract import Blobs
from dumpline.errors import BadArgument
from dumpline.model.names import require_watchpoint
from dumpline.results import inbox
from dumpline.results.checks import Watched
from dumpline.results.layout import Keys
from dumpline.results.records import Announcement
from dumpline.results.revision import Revision, latest

MAX_WATCHPOINTS = 256


def change_watchpoints(blobs: Blobs, keys: Keys, wanted: Sequence[Watched], remove: Collection[str] = ()) -> None:
    """One that the run already has keeps its results, unless a file was missing when it was checked."""
    if not wanted and not remove:
        return

    def read(revision: Revision) -> tuple[dict[str, Watched], list[str]]:
        return revision.catalog.watchpoints, revision.snapshot.manifest.unread_watchpoints

    known, unread = latest(blobs, keys, read)
    active = {name: each for name, each in known.items() if each.group}
    for name in remove:
        require_watchpoint(name, active)
    if (count := len({*active.keys() - set(remove), *(each.name for each in wanted)})) > MAX_WATCHPOINTS:
        raise BadArgument(f"The run would have {count:,} watchpoints; the limit is {MAX_WATCHPOINTS}.")
    kept = {name: each.definition for name, each in active.items() if name not in remove and name not in unread}
    new = [each for each in wanted if kept.get(each.name) != each.definition]
    stamp = max([time.time_ns(), *(each.stamp + 1 for each in known.values())])
    changes = {name: Watched(name, stamp) for name in remove}
    # A job that reads raw values has the statistics at hand as well.
    raw = any(each.reach == "values" for each in new)
    for each in new:
        reach = "values" if raw and each.reach == "statistics" else each.reach
        changes[each.name] = replace(each, stamp=stamp, group=f"{reach[0]}{stamp:x}", reach=reach)
    if changes:
        inbox.post(blobs, keys, Announcement(stamp, watchpoints=list(changes.values())))
