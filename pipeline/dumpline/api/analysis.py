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
from dumpline.formats.recorded.scan import origins_of
from dumpline.housekeeping.deleting import delete_run
from dumpline.model.jobs import Job
from dumpline.results.layout import Keys
from dumpline.results.records import RunEntry
from dumpline.results.store import Store
from dumpline.submit.naming import Claim, analyzed_run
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
    replace: bool = False,
) -> Run:
    """Reads the dump at `path`, or whatever is new in it since the last time, and returns its run.

    The run is named after the folder unless `run` is given. `store` is a folder or a URL; by default
    `DUMPLINE_STORE`, else `.dumpline`. With a `broker`, or `DUMPLINE_BROKER`, it waits for the cluster's workers, and
    `upload` is as for `push`. Otherwise it uses up to `concurrency` processes; by default, one for each core.
    `watchpoints` is as for `check`. With a dump `config`, or its file, only what that selects is read.
    `progress` shows a bar on a terminal. The run keeps all that it has measured, unless `replace` begins it anew.
    """
    wanted, source = read_watchpoints(watchpoints), open_source(os.fspath(path))
    location = source.resolve(os.fspath(path))
    with progress_bar(progress) as report:
        whole = find_dump(source, location)
        dump, claim, opened = _selected(whole, config), Claim(location, origins_of(whole)), open_for_writing(store)
        with open_engine(opened, store, broker, concurrency) as engine:

            def enqueue(jobs: Sequence[Job]) -> None:
                engine.enqueue(jobs)
                if isinstance(engine, LocalPool):
                    engine.prepare(producer.sender.sent.files, producer.sender.sent.bytes)

            entry = _begun_anew(opened, claim, run) if replace else analyzed_run(opened, claim, run)
            change_watchpoints(opened.blobs, Keys(entry.id), wanted)
            upload = engine.cannot_read(location) if upload is None else upload
            producer = Producer(opened.blobs, entry, source, location, enqueue, upload)
            producer.add(dump.scan(), dump.expected_ranks(), ended=True)
            if not entry.shared:
                producer.finish()
            engine.drain(entry.id, report)
    return Run(opened, entry)


def _begun_anew(store: Store, claim: Claim, name: str | None) -> RunEntry:
    """A run that is named is replaced, whichever dump it holds."""
    if old := analyzed_run(store, claim, None) if name is None else store.lookup(name):
        delete_run(store, old)
    return analyzed_run(store, claim, old.name if old else name)


def _selected(dump: Dump, config: "DumpConfig | Location | None") -> Dump:
    if config is None:
        return dump
    from dumpline.config.dump import as_config  # slow to import
    from dumpline.formats.selected import select_dump

    return select_dump(dump, as_config(config))
