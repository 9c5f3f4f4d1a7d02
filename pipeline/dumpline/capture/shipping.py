"""Ship a job's finished steps from a child process, where nothing can block or crash the job."""

import atexit
import contextlib
import json
import logging
import os
import subprocess
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import IO

from dumpline.model.origins import Origin
from dumpline.processes import start_module

CLOSE_SECONDS = 60.0
NEWS, TROUBLE, RUN, DONE = "news", "trouble", "run", "done"
"""These are the kinds of line that the child prints."""

log = logging.getLogger("dumpline")


@dataclass(frozen=True, slots=True)
class Target:
    """These are the arguments of `dumpline.watch`."""

    run: str | None
    store: str | None = None
    broker: str | None = None
    ranks: int | None = None


class Shipper:
    """Watches `path` into a run, as `dumpline.watch` does. A job's process gives the folder of its own rank.

    With no run chosen, it is called `default_name`. If another job has the name, the run gets a suffix. `also` are
    folders to send once, at the end. If the job is killed, the child still sends what is left.
    """

    def __init__(
        self, path: str | os.PathLike[str], origin: Origin, target: Target, default_name: str, also: Sequence[str] = ()
    ) -> None:
        self._path, self._owner = os.path.abspath(path), os.getpid()
        self._run = default_name if target.run is None else target.run
        self._orders = {"paths": [self._path, *also], "job": self._owner, "origin": asdict(origin)}
        self._orders |= {"target": asdict(target) | {"run": self._run}, "chosen": target.run is not None}
        self._child: subprocess.Popen[bytes] | None = None
        self._listener = threading.Thread(target=self._listen, name="dumpline-shipper", daemon=True)
        self._trouble, self._done, self._started = "", False, False

    def start(self) -> "Shipper":
        if self._started:
            return self
        self._started = True
        try:
            self._child = start_module("dumpline.api.shipper", subprocess.PIPE)
            self._tell(json.dumps(self._orders))
            self._listener.start()
        except (OSError, RuntimeError) as error:
            self._warn(f"The shipping process could not start: {error}")
        atexit.register(self.close)
        return self

    def close(self, timeout: float = CLOSE_SECONDS) -> str:
        """Waits at most `timeout` seconds for the last steps to be sent. Returns what was left, or an empty text."""
        if not self._started or os.getpid() != self._owner:  # a data loader's fork doesn't end the job
            return ""
        atexit.unregister(self.close)
        if child := self._child:
            self._tell("end")
            if self._listener.is_alive():
                self._listener.join(timeout)
            self._child = None
            child.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(0.2)
            if child.stdin:
                child.stdin.close()
        if self._done:
            return ""
        self._warn(f"The last steps were not sent within {timeout:g} seconds")
        return f"Not every step was shipped. {self._trouble}. {self._remedy()}"

    def _tell(self, line: str) -> None:
        assert self._child and self._child.stdin
        with contextlib.suppress(OSError):  # the listener reports a child that has died
            self._child.stdin.write(line.encode() + b"\n")

    def _listen(self) -> None:
        assert self._child and self._child.stdout
        stream: IO[bytes] = self._child.stdout
        last = "it was killed"
        with open(stream.fileno(), encoding="utf-8", errors="replace", closefd=False) as lines, stream:
            for line in lines:
                kind, _, text = line.strip().partition(" ")
                if kind == DONE:
                    self._done = True
                elif kind == RUN:
                    self._run = text
                elif kind == TROUBLE:
                    self._warn(text)
                elif kind == NEWS:
                    log.warning("%s", text)
                else:
                    last = line.strip()
        if self._child and not self._done:
            self._warn(f"The shipping process stopped: {last}")

    def _warn(self, trouble: str) -> None:
        if not self._trouble:
            self._trouble = trouble.rstrip(".")
            log.warning("%s. Training goes on. %s", self._trouble, self._remedy())

    def _remedy(self) -> str:
        return f"The steps stay in {self._path}, and `dumpline push` or `analyze` with --run {self._run} sends any left"
