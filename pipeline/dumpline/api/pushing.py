"""Adding a dump to a run without waiting for its results, and declaring a run complete."""

import os
import time
from dataclasses import dataclass

from dumpline.api.checking import read_watchpoints
from dumpline.api.engines import broker_url, open_engine
from dumpline.api.stores import Location, open_for_writing, open_store
from dumpline.blobs.urls import open_source
from dumpline.engine.pool import LocalPool
from dumpline.errors import BadArgument
from dumpline.formats.discovery import find_dump
from dumpline.formats.places import MAX_RANK
from dumpline.formats.recorded.scan import origins_of
from dumpline.model.jobs import Job
from dumpline.model.spans import size_of
from dumpline.model.tags import GivenTags, checked_tags
from dumpline.results import inbox
from dumpline.results.latest import announced
from dumpline.results.layout import Keys
from dumpline.results.notes import Announcement
from dumpline.results.snapshot import Snapshot
from dumpline.submit.naming import Claim, pushed_run
from dumpline.submit.producer import Producer
from dumpline.submit.sending import Sent
from dumpline.submit.watchpoints import change_watchpoints


@dataclass(frozen=True, slots=True)
class Delivery:
    """What `push` or `watch` did. A step counts once for each of its ranks."""

    run: str
    steps: int
    """Those enqueued."""
    unchanged: int
    """Those that the run already had."""
    files: int
    bytes: int
    uploaded_bytes: int


def push(
    path: Location,
    *,
    run: str,
    watchpoints: Location | None = None,
    store: Location | None = None,
    broker: str | None = None,
    ranks: int | None = None,
    upload: bool | None = None,
    more: bool = False,
    tags: GivenTags | None = None,
) -> Delivery:
    """Enqueues what is new in the dump at `path` for the cluster's workers. Many hosts can push into one run.

    `ranks` is how many the whole job has. `upload` copies the files to the store; by default that is done unless
    every worker may read them in place. `more` says that these ranks will write further steps.
    `watchpoints` is as for `check`, and `tags` as for `analyze`.
    """
    url, others, source = broker_url(broker), all_ranks(ranks), open_source(os.fspath(path))
    wanted, location = read_watchpoints(watchpoints), source.resolve(os.fspath(path))
    given, dump, opened = checked_tags(tags), find_dump(source, location), open_for_writing(store)
    origins = origins_of(dump)  # an earlier attempt may have had more ranks
    if (
        others
        and (last := max(origins[-1].rank, origins[-1].ranks - 1) if origins else max(dump.expected_ranks(), default=0))
        not in others
    ):
        raise BadArgument(f"{location} has rank {last}, so its job has more than {len(others):,} ranks.")
    with open_engine(opened, store, url) as engine:
        entry = pushed_run(opened, Claim(location, origins), run)
        change_watchpoints(opened.blobs, Keys(entry.id), wanted)
        upload = engine.cannot_read(location) if upload is None else upload
        producer = Producer(opened.blobs, entry, source, location, engine.enqueue, upload, given)
        producer.add(dump.scan(), dump.expected_ranks(), others, ended=not more)
    return delivery_of(run, producer.sender.sent)


def finish(run: str, *, store: Location | None = None, broker: str | None = None) -> None:
    """Declares that a run's job has ended. Its watchers send what is left, and stop."""
    opened = open_store(store)
    entry = opened.find(run)
    with open_engine(opened, store, broker) as engine:
        reopened = announced(opened.blobs, Keys(entry.id), lambda revision: revision.catalog.reopened)
        inbox.post(opened.blobs, Keys(entry.id), Announcement(max(time.time_ns(), reopened + 1), finishes=True))
        engine.enqueue([Job(entry.id, "commit")])
        if isinstance(engine, LocalPool):
            engine.drain(entry.id, lambda progress: None)
            # No broker hears of this, so its watchers look here.
            if Snapshot(opened.blobs, Keys(entry.id)).manifest.watchers:
                opened.blobs.put(Keys(entry.id).finished, str(time.time_ns()).encode())


def all_ranks(count: int | None) -> range:
    if count is not None and not 1 <= count <= MAX_RANK + 1:
        raise BadArgument(f"A job has from 1 to {MAX_RANK + 1:,} ranks, not {count:,}.")
    return range(count or 0)


def delivery_of(run: str, sent: Sent) -> Delivery:
    light, seen = (sum(map(size_of, steps.values())) for steps in (sent.light, sent.light_seen))
    unchanged = len(sent.unchanged - sent.steps) + seen - light
    return Delivery(run, len(sent.steps) + light, unchanged, sent.files, sent.bytes, sent.uploaded)
