"""Where `celery -A dumpline_workers` finds its app."""

import logging
import os
from typing import Any

from celery import Celery, signals

from dumpline.config.settings import load_settings
from dumpline.errors import DumplineError
from dumpline.processes import take_process
from dumpline.submit.broker import TASK
from dumpline_workers import logs
from dumpline_workers.notifying import Notifying
from dumpline_workers.options import celery_options
from dumpline_workers.startup import EXIT_UNUSABLE, Startup
from dumpline_workers.sweeper import Sweeper
from dumpline_workers.task import WakeUp, work

# Celery prefers these to an app's own settings, and they would be meant for another app.
for name in ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL", "CELERY_RESULT_BACKEND"):
    os.environ.pop(name, None)

take_process()
logs.install()
try:
    settings = load_settings()
    options = celery_options(settings)
except DumplineError as error:
    logs.event(logging.ERROR, "cannot_start", str(error))
    raise SystemExit(EXIT_UNUSABLE) from None
logs.LOGGER.setLevel(settings.log_level.upper())

app = Celery("dumpline", fixups=[])
app.conf.update(options)
app.task(name=TASK, Request=WakeUp)(work)
app.steps["worker"].update([Startup, Sweeper, Notifying])


@signals.setup_logging.connect  # type: ignore[untyped-decorator]
def _keep_our_logging(loglevel: int, **_: Any) -> None:
    logging.getLogger().setLevel(loglevel)
