"""From a dump to its verdict in one call."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dumpline.api.checking import read_watchpoints
from dumpline.api.engines import open_engine
from dumpline.api.progress import progress_bar
from dumpline.api.run import Run
from dumpline.api.stores import Location, open_for_writing
from dumpline.blobs.urls import open_source
from dumpline.engine.pool import LocalPool
from dumpline.formats.contract import Dump
from dumpline.formats.discovery import find_dump
from dumpline.model.jobs import Job
from dumpline.results.layout import Keys
from dumpline.submit.producer import Producer
from dumpline.submit.watchpoints import change_watchpoints

if TYPE_CHECKING:
    from dumpline.config.dump import DumpConfig


def analyze(
    path: Location,
    *,
    run: str | None = None,
    watchpoints: Location | None = None,
    config: "DumpConfig | Location | None" = None,
    store: Location | None = None,
    broker: str | None = None,
    upload: bool | None = None,
    concurrency: int | None = None,
    progress: bool = False,
) -> Run:
    """Reads the dump at `path`, or whatever is new in it since the last time, and returns its run.

    The run is named after the folder unless `run` is given. `store` is a folder or a URL; by default
    `DUMPLINE_STORE`, else `.dumpline`. With a `broker`, or `DUMPLINE_BROKER`, it waits for the cluster's workers, and
    `upload` is as for `push`. Otherwise it uses up to `concurrency` processes; by default, one for each core.
    `watchpoints` is as for `check`. With a dump `config`, or its file, only what that selects is read.
    `progress` shows a bar on a terminal.
    """
    wanted, source = read_watchpoints(watchpoints), open_source(os.fspath(path))
    location = source.resolve(os.fspath(path))
    with progress_bar(progress) as report:
        dump, opened = _selected(find_dump(source, location), config), open_for_writing(store)
        with open_engine(opened, store, broker, concurrency) as engine:

            def enqueue(jobs: Sequence[Job]) -> None:
                engine.enqueue(jobs)
                if isinstance(engine, LocalPool):
                    engine.prepare(producer.sent.files, producer.sent.bytes)

            entry, expected = opened.own(location, run), dump.expected_ranks()
            change_watchpoints(opened.blobs, Keys(entry.id), wanted)
            upload = engine.cannot_read(location) if upload is None else upload
            producer = Producer(opened.blobs, entry, source, location, enqueue, upload)
            if entry.shared:
                producer.add(dump.scan(), expected, ended=True)
            else:
                producer.mirror(dump.scan(), expected)
            engine.drain(entry.id, report)
    return Run(opened, entry)


def _selected(dump: Dump, config: "DumpConfig | Location | None") -> Dump:
    if config is None:
        return dump
    from dumpline.config.dump import as_config  # slow to import
    from dumpline.formats.selected import select_dump

    return select_dump(dump, as_config(config))
