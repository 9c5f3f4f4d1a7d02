"""The one Celery task: wake up, and run jobs from the ledger."""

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
from dumpline.engine.runner import Ran, Runner
from dumpline.engine.webhook import Webhook, configured_webhook
from dumpline.errors import DumplineError
from dumpline.results.layout import Keys
from dumpline.results.store import Store
from dumpline.stages.context import Context
from dumpline.submit.broker import Broker
from dumpline_workers import logs
from dumpline_workers.names import process_name

SHIFT_SECONDS = 1.0
"""After this long a task begins no more jobs and leaves a wake-up instead, which lets Celery stop between tasks."""

_LEVELS = {"done": logging.INFO, "failed": logging.WARNING, "postponed": logging.WARNING, "buried": logging.ERROR}


def work() -> None:
    try:
        settings, broker, store, runner = _equipment()
        end = time.monotonic() + SHIFT_SECONDS
        while time.monotonic() < end:
            broker.wake(taking=1)
            with _guarded(settings.job_timeout):
                ran = runner.run_one()
            if ran is None:
                return
            _report(ran)
            if ran.job.stage == "diagnose" and ran.outcome == "done" and (webhook := _webhook()):
                webhook.tell(store.blobs, Keys(ran.job.run))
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
def _equipment() -> tuple[Settings, Broker, Store, Runner]:
    """Made in each child, after the fork."""
    settings = load_settings()
    broker, context = Broker(settings.broker), Context(Store(open_blobs(settings.store)), settings.source_roots)
    runner = Runner(context, broker.ledger, process_name(), lease=settings.lease, max_attempts=settings.max_attempts)
    return settings, broker, context.store, runner


@functools.cache
def _webhook() -> Webhook | None:
    return configured_webhook()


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


def _report(ran: Ran) -> None:
    job = ran.job
    both = {"step": job.step, "rank": job.rank}
    place = {"measure": both, "link": both, "close": {"step": job.step}}.get(job.stage, {})
    message = f"{job}: {ran.outcome}" + f": {ran.cause}" * bool(ran.cause)
    fields = {"run": job.run, "stage": job.stage, **place, "outcome": ran.outcome, "seconds": round(ran.seconds, 3)}
    logs.event(_LEVELS[ran.outcome], "job", message, **fields)
