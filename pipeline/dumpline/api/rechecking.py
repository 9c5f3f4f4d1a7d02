"""Changing runs' watchpoints without waiting for the checks."""

import logging
import threading
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

from dumpline.api.engines import open_engine
from dumpline.api.store_lock import locked
from dumpline.api.unfinished_checks import Stalled, UnfinishedChecks
from dumpline.engine import marks
from dumpline.errors import DumplineError, Unavailable
from dumpline.model.jobs import Job
from dumpline.results.checks import Watched
from dumpline.results.latest import announced
from dumpline.results.layout import Keys
from dumpline.results.records import RunEntry
from dumpline.results.store import Store
from dumpline.submit.broker import Broker
from dumpline.submit.watchpoints import Watchlist, change_watchpoints

QUIET_SECONDS = 3.0
"""How long a run that was busy when the server started must stand still before the server carries its check on."""

_log = logging.getLogger("dumpline")


class _Closed(Exception):
    pass


class Rechecks:
    """With a broker the workers check. Otherwise a local pool does, in the background, one run after another."""

    def __init__(self, store: Store, url: str, broker: str | None) -> None:
        self._store, self._url, self._broker = store, url, Broker(broker) if broker else None
        self._thread = ThreadPoolExecutor(1, "dumpline-recheck")
        self._resuming = threading.Thread(target=self._resume, name="dumpline-resume", daemon=True)
        self._queueing, self._closed = threading.Lock(), threading.Event()
        self._queued: set[str] = set()
        self.failures: dict[str, str] = {}
        """By a run's id, why the local pool's last check of it stopped."""

    def start(self) -> None:
        """Carries on the checks that were left unfinished."""
        self._resuming.start()

    def change(
        self, entry: RunEntry, choose: Callable[[dict[str, Watched]], Watchlist], remove: Collection[str] = ()
    ) -> list[str]:
        """Saves what `choose` returns when given the run's own by name, which no server changes meanwhile.

        Returns the names of those that were added or replaced.
        """
        blobs, keys = self._store.blobs, Keys(entry.id)
        if self._broker:
            self._broker.workers()  # so that nothing changes if it cannot be reached
        with locked(blobs, f"{keys.root}watchpoints.lock"):
            saved = announced(blobs, keys, lambda revision: {each.name: each for each in revision.catalog.active})
            changed = change_watchpoints(blobs, keys, choose(saved), remove)
        self._enqueue(entry)
        return changed

    def close(self) -> None:
        """Waits for the job in hand. The store shows what is left, and the next server does it."""
        with self._queueing:
            self._closed.set()
        self._thread.shutdown(cancel_futures=True)

    def _resume(self) -> None:
        unfinished = UnfinishedChecks(self._store)
        while not unfinished.all_done and not self._closed.is_set():
            try:
                unfinished.look(self._carry_on)
            except Unavailable as error:
                _log.debug("Unfinished checks will be looked for again: %s", error)
            self._closed.wait(QUIET_SECONDS)

    def _carry_on(self, stalled: Stalled) -> None:
        if self._broker or not (stalled.ingesting or stalled.unreadable):
            self._enqueue(stalled.entry)
        elif stalled.unreadable:
            # Its results would say that files are missing, and stand in for those of a worker that can read them.
            self.failures[stalled.entry.id] = (
                f"This server cannot read {stalled.unreadable}, so it leaves the check to whoever can. "
                "To check here without the missing files, ask for a recheck."
            )

    def _enqueue(self, entry: RunEntry) -> None:
        if self._broker:
            marks.enqueue(self._broker, self._store.blobs, [Job(entry.id, "commit")])
            return
        with self._queueing:
            if entry.id not in self._queued and not self._closed.is_set():
                self._queued.add(entry.id)
                self.failures.pop(entry.id, None)
                self._thread.submit(self._check, entry)

    def _check(self, entry: RunEntry) -> None:
        with self._queueing:
            self._queued.remove(entry.id)
        try:
            with open_engine(self._store, self._url, None) as engine:
                engine.enqueue([Job(entry.id, "commit")])
                engine.drain(entry.id, self._go_on)
            self.failures.pop(entry.id, None)
        except _Closed:
            _log.warning("The check of %s is unfinished. It carries on when the server starts again", entry.name)
        except Exception as error:
            expected = isinstance(error, DumplineError)
            self.failures[entry.id] = str(error) if expected else "See the server's log."
            _log.error("The check of %s stopped: %s", entry.name, error, exc_info=not expected)

    def _go_on(self, _: object) -> None:
        if self._closed.is_set():
            raise _Closed
