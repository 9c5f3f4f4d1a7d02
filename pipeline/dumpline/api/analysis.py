"""From a dump to its verdict in one call."""

import os
from collections.abc import Sequence

from dumpline.api.progress import progress_bar
from dumpline.api.run import Run
from dumpline.api.stores import Location, open_for_writing, store_url
from dumpline.blobs.urls import open_source
from dumpline.engine.pool import LocalPool, core_count
from dumpline.errors import BadArgument
from dumpline.formats.contract import Dump
from dumpline.formats.discovery import find_dump
from dumpline.model.jobs import Job
from dumpline.results.records import RunEntry
from dumpline.submit.producer import Producer

BYTES_PER_CHILD = 256 << 20
FILES_PER_CHILD = 10_000
"""Each about what one core measures in the time that a child takes to start."""


def analyze(
    path: Location,
    *,
    run: str | None = None,
    store: Location | None = None,
    concurrency: int | None = None,
    progress: bool = False,
) -> Run:
    """Reads the dump at `path`, or whatever is new in it since the last time, and returns its run.

    The run is named after the folder unless `run` is given. `store` is a folder or a URL; by default
    `DUMPLINE_STORE`, else `.dumpline`. `concurrency` is the most processes to use; by default, one for each core.
    `progress` shows a bar on a terminal.
    """
    if concurrency is not None and concurrency < 1:
        raise BadArgument("The concurrency must be at least 1.")
    source = open_source(os.fspath(path))
    location = source.resolve(os.fspath(path))
    with progress_bar(progress) as report:
        dump = find_dump(source, location)
        opened = open_for_writing(store)
        entry = opened.own(location, run)
        with LocalPool(opened, store_url(store), concurrency or core_count()) as pool:

            def enqueue(jobs: Sequence[Job]) -> None:
                pool.ledger.add(jobs)
                pool.grow(producer.sent.bytes // BYTES_PER_CHILD + producer.sent.files // FILES_PER_CHILD)

            producer = Producer(opened.blobs, entry, source, location, enqueue, upload=False)
            _offer(producer, entry, dump)
            pool.drain(entry.id, report)
    return Run(opened, entry)


def _offer(producer: Producer, entry: RunEntry, dump: Dump) -> None:
    expected = dump.expected_ranks()
    if entry.shared:
        producer.add(dump.scan(), expected, expected, ended=True)
    else:
        producer.mirror(dump.scan(), expected)
