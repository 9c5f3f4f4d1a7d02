"""The one Celery task: wake up, sweep if it is time to, and run jobs from the ledger."""

import contextlib
import functools
import logging
import signal
import time
from collections.abc import Iterator
from typing import Any

from billiard.exceptions import WorkerLostError
from celery.worker.request import Request

from dumpline.blobs.urls import open_blobs
from dumpline.config.settings import Settings, load_settings
from dumpline.engine import marks, recovery
from dumpline.engine.runner import Runner
from dumpline.engine.webhook import configured_webhook
from dumpline.errors import DumplineError
from dumpline.results.bulletins import Bulletin
from dumpline.results.manifest import Manifest
from dumpline.results.store import Store
from dumpline.stages.context import Context
from dumpline.submit.broker import Broker
from dumpline_workers import logs
from dumpline_workers.names import process_name

SHIFT_SECONDS = 1.0
"""After this long a task begins no more jobs and leaves a wake-up instead, which lets Celery stop between tasks."""
MIN_SWEEP_LIMIT_SECONDS = 60
"""A sweep has a job's time limit, unless that is too short for one ever to end."""


def work() -> None:
    try:
        settings, broker, context, runner = _equipment()
        with _guarded(max(settings.job_timeout, MIN_SWEEP_LIMIT_SECONDS)):
            _sweep(broker, context)
        end = time.monotonic() + SHIFT_SECONDS
        while time.monotonic() < end:
            broker.wake(taking=1)
            with _guarded(settings.job_timeout):
                ran = runner.run_one()
            if ran is None:
                return
            logs.attempt(ran)
        broker.wake()
    except DumplineError as error:  # the sweeper sends another wake-up
        logs.event(logging.WARNING, "unavailable", str(error))


class WakeUp(Request):  # type: ignore[misc]
    """The main process's record of a task. When a child dies, its job is offered again before the lease ends."""

    def on_failure(self, exc_info: Any, *args: Any, **kwargs: Any) -> None:
        super().on_failure(exc_info, *args, **kwargs)
        if exc_info.type is not WorkerLostError or not self.worker_pid:
            return
        settings, how = load_settings(), str(exc_info.exception.exc).partition(": ")[2].partition(" Job:")[0]
        cause = f"its process died with {how}"
        if "SIGALRM" in how:
            cause = f"it ran past the limit of {settings.job_timeout} s (DUMPLINE_JOB_TIMEOUT)"
        logs.event(logging.ERROR, "process_lost", f"A job was cut short: {cause}", child=self.worker_pid)
        with contextlib.suppress(DumplineError):  # the lease ends by itself
            Broker(settings.broker).ledger.expire(process_name(self.worker_pid), cause)


@functools.cache
def _equipment() -> tuple[Settings, Broker, Context, Runner]:
    """Made in each child, after the fork."""
    settings = load_settings()
    broker = Broker(settings.broker)
    context = Context(Store(open_blobs(settings.store)), settings.source_roots, functools.partial(_publish, broker))
    limits: dict[str, Any] = {"lease": settings.lease, "max_attempts": settings.max_attempts}
    committed = functools.partial(_enqueue_untold, broker, context.store)
    return settings, broker, context, Runner(context, broker.ledger, process_name(), **limits, committed=committed)


def _publish(broker: Broker, run: str, manifest: Manifest) -> None:
    broker.ledger.publish(run, str(Bulletin.of(manifest)))


def _enqueue_untold(broker: Broker, store: Store, run: str) -> None:
    """The webhook may be another worker's."""
    with contextlib.suppress(DumplineError):  # the sweep that finds the run at rest does the same
        if configured_webhook() or broker.roster.has_webhook():
            marks.enqueue_untold(broker, store.blobs, run)


def _sweep(broker: Broker, context: Context) -> None:
    try:
        swept = recovery.sweep(broker, context, webhook=bool(configured_webhook()))
    except DumplineError as error:
        logs.event(logging.WARNING, "sweep_failed", f"The search for lost jobs failed: {error}")
        return
    for run, count in swept.requeued.items():
        logs.event(logging.WARNING, "requeued", f"Requeued what the broker lacked of {run}", run=run, jobs=count)
    for run, cause in swept.stranded.items():
        logs.event(logging.ERROR, "stranded", f"The run {run} is stranded. {cause}", run=run)


@contextlib.contextmanager
def _guarded(seconds: int) -> Iterator[None]:
    """The kernel ends the process at the time limit, even inside C code or a system call.

    SIGTERM is ignored meanwhile, because Slurm and systemd send it to the children as well as to the main process.
    """
    before = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGTERM, before)
