"""Deleting a run, however damaged or busy, and telling which runs are old."""

import logging
import re
import time
from datetime import timedelta

from dumpline.errors import BadArgument, RunNotFound, StoreError
from dumpline.results import inbox
from dumpline.results.layout import Keys
from dumpline.results.records import RunEntry
from dumpline.results.snapshot import Snapshot
from dumpline.results.store import Store

# There is no `m`: it would be minutes to some and months to others.
_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*(h|hours?|d|days?|w|weeks?)", re.IGNORECASE | re.ASCII)
_SECONDS = {"h": 3_600, "d": 86_400, "w": 604_800}


def delete_run(store: Store, entry: RunEntry) -> None:
    keys = Keys(entry.id)
    try:
        noted = inbox.last_noted(store.blobs, keys) is not None  # first: a note gone by then is in the manifest
        manifest = Snapshot(store.blobs, keys).manifest
        busy = noted or manifest.waiting > 0 or not manifest.finished or any(each.planned for each in manifest.lanes)
    except (RunNotFound, StoreError):
        busy = True
    store.delete(entry, busy=busy)


def seconds_of(age: str | timedelta) -> float:
    if isinstance(age, timedelta) and age >= timedelta():
        return age.total_seconds()
    if isinstance(age, str) and (match := _AGE.fullmatch(age.strip())):
        return float(match[1]) * _SECONDS[match[2][0].lower()]
    raise BadArgument(f"{age!r} is not an age. Give hours, days or weeks, as in 12h, 30d or 8w.")


def is_older(store: Store, name: str, seconds: float) -> bool:
    """Whether nothing has been sent to the run, and no result has come, for that long."""
    try:
        if (entry := store.lookup(name)) is None:
            return False
        times = [entry.created, inbox.last_noted(store.blobs, Keys(entry.id)) or 0.0]
        times.append(Snapshot(store.blobs, Keys(entry.id)).manifest.updated)
    except RunNotFound:
        pass  # a delete was interrupted
    except StoreError:
        logging.getLogger("dumpline").warning("The run %r is damaged, so its age is unknown. Delete it by name", name)
        return False
    return time.time() - max(times) > seconds
