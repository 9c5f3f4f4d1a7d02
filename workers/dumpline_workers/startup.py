"""What a worker checks before it takes a job."""

import logging
import os
import signal
import sys
import time
from typing import Any

from celery import bootsteps
from celery.concurrency.prefork import TaskPool

from dumpline.blobs.urls import open_blobs
from dumpline.config.settings import Settings, load_settings
from dumpline.engine.webhook import configured_webhook
from dumpline.errors import BadArgument, DumplineError, Unavailable
from dumpline.results.store import Store
from dumpline.submit.broker import Broker
from dumpline_workers import logs, metrics, options

EXIT_UNUSABLE = 2
RETRY_SECONDS = 2


class Startup(bootsteps.StartStopStep):  # type: ignore[misc]
    """Waits for servers that are down, and exits on what waiting cannot mend."""

    def __init__(self, worker: Any, **_: Any) -> None:
        # Celery's own handler comes later, and a container's first process ignores a signal that has none.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        self._on_hangup = signal.getsignal(signal.SIGHUP)
        options.adjust(worker)
        settings = load_settings()
        try:
            if worker.pool_cls is not TaskPool:
                raise BadArgument("Dumpline's workers need Celery's prefork pool. Leave out --pool")
            configured_webhook()
            metrics.serve(settings)
            for warning in _server_warnings(settings) + _root_warnings(settings):
                logs.event(logging.WARNING, "warning", warning)
        except DumplineError as error:
            logs.event(logging.ERROR, "cannot_start", str(error))
            raise SystemExit(EXIT_UNUSABLE) from None

    def start(self, worker: Any) -> None:
        # Celery restarts on a hangup, even under nohup, with a command that fails if it was run as `python -m celery`.
        signal.signal(signal.SIGHUP, self._on_hangup)


def _server_warnings(settings: Settings) -> list[str]:
    while True:
        try:
            warnings = Broker(settings.broker).warnings() + Store(open_blobs(settings.store)).blobs.warnings()
            return list(dict.fromkeys(warnings))
        except Unavailable as error:
            logs.event(logging.WARNING, "unavailable", str(error))
            time.sleep(RETRY_SECONDS)


def _root_warnings(settings: Settings) -> list[str]:
    if not settings.source_roots:
        return ["No source root is set, so only uploaded dumps can be read. Give --source-root to read others in place"]
    missing = [root for root in settings.source_roots if "://" not in root and not os.path.isdir(root)]
    return [f"The source root {root} is not a folder. Is it mounted?" for root in missing]
