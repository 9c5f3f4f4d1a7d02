"""Changing runs' watchpoints without waiting for the checks."""

import logging
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

from dumpline.api.engines import open_engine
from dumpline.errors import DumplineError
from dumpline.model.jobs import Job
from dumpline.results.checks import Watched
from dumpline.results.layout import Keys
from dumpline.results.records import RunEntry
from dumpline.results.store import Store
from dumpline.submit.broker import Broker
from dumpline.submit.watchpoints import change_watchpoints

_log = logging.getLogger("dumpline")


class _Closed(Exception):
    pass


class Rechecks:
    """With a broker the workers check. Otherwise a local pool does, in the background, one run after another."""

    def __init__(self, store: Store, url: str, broker: str | None) -> None:
        self._store, self._url, self._broker = store, url, Broker(broker) if broker else None
        self._thread = ThreadPoolExecutor(1, "dumpline-recheck")
        self._changing, self._closed = threading.Lock(), False
        self._queued: set[str] = set()
        self.failures: dict[str, str] = {}
        """By a run's id, why the local pool's last check of it stopped."""

    def change(self, entry: RunEntry, wanted: Sequence[Watched] = (), remove: Collection[str] = ()) -> None:
        if self._broker:
            self._broker.workers()  # so that nothing changes if it cannot be reached
        with self._changing:
            change_watchpoints(self._store.blobs, Keys(entry.id), wanted, remove)
            if self._broker:
                self._broker.enqueue([Job(entry.id, "diagnose")])
            elif entry.id not in self._queued:
                self._queued.add(entry.id)
                self.failures.pop(entry.id, None)
                self._thread.submit(self._check, entry)

    def close(self) -> None:
        """Waits for the job in hand. The store shows what is left, and the next change of that run does it."""
        self._closed = True
        self._thread.shutdown(cancel_futures=True)

    def _check(self, entry: RunEntry) -> None:
        with self._changing:
            self._queued.remove(entry.id)
        try:
            with open_engine(self._store, self._url, None) as engine:
                engine.enqueue([Job(entry.id, "diagnose")])
                engine.drain(entry.id, self._go_on)
            self.failures.pop(entry.id, None)
        except _Closed:
            _log.warning("The check of %s is unfinished. Finish it with: dumpline check", entry.name)
        except Exception as error:
            expected = isinstance(error, DumplineError)
            self.failures[entry.id] = str(error) if expected else "See the server's log."
            _log.error("The check of %s stopped: %s", entry.name, error, exc_info=not expected)

    def _go_on(self, _: object) -> None:
        if self._closed:
            raise _Closed
