"""A thread in each worker's main process that runs notify jobs, so that a receiver which hangs takes no job's slot."""

import contextlib
import logging
import threading
from typing import Any

from celery import bootsteps

from dumpline.blobs.urls import open_blobs
from dumpline.config.settings import load_settings
from dumpline.engine.notify import Notifier
from dumpline.engine.webhook import configured_webhook
from dumpline.errors import DumplineError, Unavailable
from dumpline.model.halts import CROSSING_SECONDS
from dumpline.submit.broker import Broker
from dumpline_workers import logs
from dumpline_workers.names import process_name

IDLE_SECONDS = 0.5


class Notifying(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.components:Pool",)

    def __init__(self, worker: Any, **_: Any) -> None:
        self._settings, self._stopping = load_settings(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="dumpline-notify", daemon=True)

    def start(self, worker: Any) -> None:
        self._thread.start()

    def stop(self, worker: Any) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def terminate(self, worker: Any) -> None:
        self._stopping.set()
        with contextlib.suppress(DumplineError):  # the lease ends by itself
            Broker(self._settings.broker).notify_ledger.expire(process_name())

    def _work(self) -> None:
        settings, webhook, broker = self._settings, configured_webhook(), Broker(self._settings.broker)
        blobs = open_blobs(settings.store)
        notifier = Notifier(blobs, broker.notify_ledger, webhook, process_name(), settings.lease, CROSSING_SECONDS)
        last_failure = ""
        while not self._stopping.is_set():
            try:
                # A worker with no webhook leaves these jobs to those that have one, as long as any does.
                ran = notifier.run_one() if webhook or not broker.roster.has_webhook() else None
                last_failure = ""
            except DumplineError as error:
                if not isinstance(error, Unavailable) and str(error) != last_failure:  # the sweeper reports outages
                    logs.event(logging.WARNING, "warning", str(error))
                ran, last_failure = None, str(error)
            if ran:
                logs.attempt(ran)
            else:
                self._stopping.wait(IDLE_SECONDS)
