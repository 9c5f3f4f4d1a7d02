"""Real worker processes, for tests and benchmarks.

with Cluster(folder, broker=redis.url, store=url, env=s3.env, source_roots=dumps, lease=3) as cluster:
    worker = cluster.start_worker(concurrency=2)
    cluster.dumpline("push", dumps, "--run", "a")
    cluster.wait_until_idle()
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from dumpline.errors import Unavailable
from dumpline.submit.broker import Broker

T = TypeVar("T")

PATIENCE_SECONDS = 90
DUMPLINE = (sys.executable, "-m", "dumpline")
CELERY = (sys.executable, "-m", "celery", "-A", "dumpline_workers", "worker")


def wait_for(condition: Callable[[], T], what: str, seconds: float = PATIENCE_SECONDS) -> T:
    """The first true value of `condition`. A server that is down counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(Unavailable):
            if value := condition():
                return value
        time.sleep(0.05)
    raise TimeoutError(f"gave up waiting for {what}")


class WorkerProcess:
    """A worker and its children, in a process group of their own."""

    def __init__(self, command: Sequence[object], env: Mapping[str, str], log: Path) -> None:
        self.log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                list(map(str, command)),
                env=env,
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def events(self, name: str) -> list[dict[str, Any]]:
        lines = [json.loads(line) for line in self.output.split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if line["event"] == name]

    def wait_for_event(self, name: str) -> dict[str, Any]:
        wait_for(lambda: self.process.poll() is not None or self.events(name), f"the event {name} in {self.log}")
        assert self.events(name), f"the worker exited with {self.process.returncode}:\n{self.output}"
        return self.events(name)[0]

    def children(self) -> list[int]:
        listing = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True, check=False)
        return list(map(int, listing.stdout.split()))

    def signal_all(self, number: int) -> None:
        os.killpg(self.process.pid, number)

    def stop(self) -> int:
        """SIGTERM. Returns the exit status."""
        self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)

    def kill(self) -> None:
        """SIGKILL, for the children too."""
        if self.process.poll() is None:
            self.signal_all(signal.SIGKILL)
        self.process.wait()


class Cluster:
    """`settings` are a worker's, as in `lease=3` for DUMPLINE_LEASE. Leaving the block kills every worker."""

    def __init__(
        self, folder: Path, *, broker: str, store: str, env: Mapping[str, str] | None = None, **settings: object
    ) -> None:
        self.folder, self.store, self.broker = folder, store, Broker(broker)
        self.env = {**os.environ, **(env or {}), **_variables({"broker": broker, "store": store, **settings})}
        self.workers: list[WorkerProcess] = []
        folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        for worker in self.workers:
            worker.kill()
            if failure:
                print(f"--- {worker.log}\n{worker.output[-8000:]}", file=sys.stderr)

    def start_worker(
        self, command: Sequence[object] = (*DUMPLINE, "worker"), *, wait: bool = True, **settings: object
    ) -> WorkerProcess:
        env = self.env | _variables({"concurrency": 1, **settings})
        worker = WorkerProcess(command, env, self.folder / f"worker-{len(self.workers)}.log")
        self.workers.append(worker)
        if wait:
            name = worker.wait_for_event("started")["worker"]
            wait_for(lambda: name in [each.name for each in self.broker.workers()], "the worker to join the roster")
        return worker

    def dumpline(self, *arguments: object, status: int = 0) -> subprocess.CompletedProcess[str]:
        """Runs a command against the cluster's broker and store, and checks its exit status."""
        command = [*DUMPLINE, *map(str, arguments)]
        done = subprocess.run(
            command, env=self.env, cwd=self.folder, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
        assert done.returncode == status, f"{arguments} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
        return done

    def wait_until_idle(self, seconds: float = PATIENCE_SECONDS) -> None:
        """Until every job in the ledger is done or dead."""
        wait_for(lambda: not any(run.open for run in self.broker.ledger.progress().values()), "open jobs", seconds)


def _variables(settings: Mapping[str, object]) -> dict[str, str]:
    return {f"DUMPLINE_{name.upper()}": str(value) for name, value in settings.items()}
