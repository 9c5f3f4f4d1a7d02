"""Sending whole dumps, each into its own run, to one engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dumpline.blobs.source import Source
from dumpline.engine.pool import LocalPool
from dumpline.formats.contract import Dump
from dumpline.formats.recorded.scan import origins_of
from dumpline.housekeeping.deleting import delete_run
from dumpline.model.jobs import Job
from dumpline.results.layout import Keys
from dumpline.results.records import RunEntry
from dumpline.results.store import Store
from dumpline.submit.naming import Claim, analyzed_run
from dumpline.submit.producer import Producer
from dumpline.submit.watchpoints import Watchlist, change_watchpoints

if TYPE_CHECKING:
    from dumpline.config.dump import DumpConfig
    from dumpline.engine.remote import Workers


@dataclass(frozen=True, slots=True)
class Options:
    watchpoints: Watchlist
    config: "DumpConfig | None"
    upload: bool | None
    replace: bool
    tags: dict[str, str]


class Ingestion:
    def __init__(self, store: Store, engine: "LocalPool | Workers", options: Options) -> None:
        self._store, self._engine, self._options = store, engine, options
        self._files = self._bytes = 0
        """These count the dumps that were sent before, so that the pool grows for many small ones too."""

    def send(self, source: Source, path: str, whole: Dump, *, name: str | None, long_name: str = "") -> RunEntry:
        """Enqueues the dump's jobs, and doesn't wait for them."""
        store, engine, options = self._store, self._engine, self._options
        dump, claim = self._selected(whole), Claim(path, origins_of(whole), long_name)

        def enqueue(jobs: Sequence[Job]) -> None:
            engine.enqueue(jobs)
            if isinstance(engine, LocalPool):
                engine.prepare(self._files + producer.sender.sent.files, self._bytes + producer.sender.sent.bytes)

        entry = self._begun_anew(claim, name) if options.replace else analyzed_run(store, claim, name)
        change_watchpoints(store.blobs, Keys(entry.id), options.watchpoints)
        upload = engine.cannot_read(path) if options.upload is None else options.upload
        producer = Producer(store.blobs, entry, source, path, enqueue, upload, options.tags)
        producer.add(dump.scan(), dump.expected_ranks(), ended=True)
        if not entry.shared:
            producer.finish()
        self._files, self._bytes = self._files + producer.sender.sent.files, self._bytes + producer.sender.sent.bytes
        return entry

    def _begun_anew(self, claim: Claim, name: str | None) -> RunEntry:
        """A run that is named is replaced, whichever dump it holds."""
        store = self._store
        if old := analyzed_run(store, claim, None) if name is None else store.lookup(name):
            delete_run(store, old)
        return analyzed_run(store, claim, old.name if old else name)

    def _selected(self, dump: Dump) -> Dump:
        if self._options.config is None:
            return dump
        from dumpline.formats.selected import select_dump  # slow to import

        return select_dump(dump, self._options.config)
