"""A thread in each worker's main process that keeps it on the roster, and wakes workers for missed jobs and sweeps."""

import contextlib
import logging
import threading
from typing import Any

from celery import bootsteps

import dumpline
from dumpline.blobs.urls import open_blobs
from dumpline.config.settings import load_settings
from dumpline.engine.webhook import configured_webhook
from dumpline.errors import DumplineError
from dumpline.ledger.roster import Worker
from dumpline.submit.broker import Broker
from dumpline_workers import logs
from dumpline_workers.names import process_name

SWEEP_SECONDS = 0.5


class Sweeper(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.components:Pool",)

    def __init__(self, worker: Any, **_: Any) -> None:
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, worker: Any) -> None:
        settings = load_settings()
        store = open_blobs(settings.store).url
        me = Worker(process_name(), worker.concurrency, store, settings.source_roots, dumpline.__version__)
        broker = Broker(settings.broker)
        logs.event(
            logging.INFO,
            "started",
            f"Worker {me.name} has started, with a concurrency of {me.concurrency}",
            worker=me.name,
            broker=broker.url,
            store=store,
            source_roots=me.source_roots,
        )
        self._thread = threading.Thread(target=self._sweep, args=(broker, me, settings.lease), daemon=True)
        self._thread.start()

    def stop(self, worker: Any) -> None:
        if self._thread and not self._stopping.is_set():
            logs.event(logging.INFO, "stopping", "Stopping once the jobs in hand are done")
            self._stopping.set()
            self._thread.join()

    terminate = stop

    def _sweep(self, broker: Broker, me: Worker, lease: float) -> None:
        failing, webhook = False, configured_webhook()
        while not self._stopping.is_set():
            try:
                if webhook:
                    broker.roster.renew_webhook()
                broker.roster.renew(me, lease)
                broker.wake(to_sweep=broker.sweeps.attend(after_outage=failing))
            except DumplineError as error:
                if not failing:
                    logs.event(logging.WARNING, "unavailable", str(error))
                failing = True
            else:
                if failing:
                    logs.event(logging.INFO, "available", f"The broker {broker.url} answers again")
                failing = False
            self._stopping.wait(SWEEP_SECONDS)
        with contextlib.suppress(DumplineError):  # the entry lapses by itself
            broker.roster.leave(me)
