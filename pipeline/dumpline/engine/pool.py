"""The local pool: the calling thread and, once there is enough to do, a thread or a child process for each other core.

The kernel releases the GIL, so threads serve large tensors at no cost in start-up. Small ones are mostly Python's work
and need processes, which also win on any job that is long enough to repay their start.
"""

import contextlib
import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

from dumpline.engine import marks
from dumpline.engine.local_notifier import LocalNotifier
from dumpline.engine.webhook import configured_webhook
from dumpline.errors import Unavailable
from dumpline.ledger.contract import Progress, require_diagnosis
from dumpline.ledger.sqlite import SqliteLedger
from dumpline.model.jobs import Job
from dumpline.processes import start_module
from dumpline.results.store import Store

if TYPE_CHECKING:
    from dumpline.engine.runner import Runner

IDLE_SECONDS = 0.005
ALONE_SECONDS = 0.5
"""About what a child takes to start. Work that ends sooner is done without any."""
FILES_PER_CHILD = 10_000
BYTES_PER_CHILD = 8 << 30
FILE_BYTES_PER_THREAD = 1 << 20
"""The larger the mean file, the less time a thread holds the GIL, and the more threads can run."""


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalPool:
    """Its ledger lasts only as long as it does: after a crash, the store shows what is left to do."""

    def __init__(self, store: Store, url: str, concurrency: int) -> None:
        self._store, self._url, self._room = store, url, concurrency - 1
        self._notifier = LocalNotifier(store.blobs, webhook) if (webhook := configured_webhook()) else None
        self._taken_over: set[str] = set()
        self._folder = tempfile.TemporaryDirectory(prefix="dumpline-", ignore_cleanup_errors=True)
        self._path = f"{self._folder.name}/jobs.sqlite"
        self._ledger = SqliteLedger(self._path)
        self._children: list[subprocess.Popen[bytes]] = []
        self._starts_left = 4 * concurrency  # children that cannot start leave the work to this process
        self._thread_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children:
            child.kill()
        for child in self._children:
            child.communicate()
        self._ledger.close()
        self._folder.cleanup()
        if self._notifier:
            self._notifier.close()

    def enqueue(self, jobs: Sequence[Job]) -> None:
        for run in {job.run for job in jobs if marks.reads_dump(job)} - self._taken_over:
            marks.take_over(self._store.blobs, run)
            self._taken_over.add(run)
        self._ledger.add(jobs)

    def check(self) -> None:
        """There are no workers to warn of."""

    def cannot_read(self, path: str) -> bool:
        return False

    def prepare(self, files: int, size: int) -> None:
        """Makes ready for this much work in all."""
        self._thread_count = 0
        self._grow(files // FILES_PER_CHILD + size // BYTES_PER_CHILD)
        self._thread_count = min(size // max(files, 1) // FILE_BYTES_PER_THREAD, self._room - len(self._children))

    def drain(self, run: str, report: Callable[[Progress], None]) -> None:
        """Works until all of the run's jobs have ended."""
        from dumpline.engine.runner import Runner  # slow to import, so the children start first
        from dumpline.stages.context import Context

        runner, began, ended = Runner(Context(self._store), self._ledger, "main"), time.monotonic(), threading.Event()
        threads = [threading.Thread(target=_help, args=(runner, ended), daemon=True) for _ in range(self._thread_count)]
        try:
            for thread in threads:
                thread.start()
            while (progress := self._ledger.progress_of(run)).open:
                report(progress)
                self._reap()
                if time.monotonic() - began > ALONE_SECONDS:
                    self._grow(progress.open - len(threads) - 2)
                ran = runner.run_one()
                if ran is None:
                    time.sleep(IDLE_SECONDS)
                elif ran.outcome == "postponed":
                    raise Unavailable(ran.cause)
        finally:
            ended.set()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()
        require_diagnosis(self._ledger, run)
        if self._notifier:
            self._notifier.enqueue(run)

    def _grow(self, wanted: int) -> None:
        while len(self._children) < min(wanted, self._room - self._thread_count) and self._starts_left:
            self._starts_left -= 1
            child = start_module("dumpline.engine.child", subprocess.DEVNULL)
            self._children.append(child)
            assert child.stdin
            with contextlib.suppress(BrokenPipeError):
                child.stdin.write(json.dumps([self._url, self._path]).encode() + b"\n")

    def _reap(self) -> None:
        for child in [each for each in self._children if each.poll() is not None]:
            child.communicate()
            self._children.remove(child)
            self._ledger.expire(str(child.pid))


def _help(runner: "Runner", ended: threading.Event) -> None:
    with contextlib.suppress(Unavailable):  # the calling thread meets it too, and reports it
        while not ended.is_set():
            if runner.run_one() is None:
                ended.wait(IDLE_SECONDS)
