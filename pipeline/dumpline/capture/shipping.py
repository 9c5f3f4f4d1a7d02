"""Ship a job's finished steps from a child process, where nothing can block or crash the job."""

import atexit
import contextlib
import json
import logging
import os
import subprocess
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import IO

from dumpline.blobs.redaction import redact
from dumpline.capture.shipping_desk import DONE, FAILED, NEWS, RUN, Desk
from dumpline.model.codec import digest
from dumpline.model.origins import Origin
from dumpline.processes import start_module

CLOSE_SECONDS = 60.0
LISTEN_SECONDS = 0.2
MAX_STARTS = 3
MAX_NEWS = 100

log = logging.getLogger("dumpline")


@dataclass(frozen=True, slots=True)
class Target:
    """The first four are the arguments of `dumpline.watch`."""

    run: str | None
    store: str | None = None
    broker: str | None = None
    ranks: int | None = None
    max_bytes: int | None = None
    """For a MindSpore dump, the size to which the shipper keeps each rank's folder."""
    tags: dict[str, str] | None = None


class Shipper:
    """Watches `path` into a run, as `dumpline.watch` does. A job's process gives the folder of its own rank.

    With no run chosen, it is called `default_name`. If another job has the name, the run gets a suffix. `also` are
    folders to send once, at the end. The ranks of one host share a process, which any of them starts if there is none.
    If the job is killed, that still sends what is left. With `max_bytes`, it also keeps `reserve` bytes free.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        origin: Origin,
        target: Target,
        default_name: str,
        also: Sequence[str] = (),
        reserve: int = 0,
    ) -> None:
        self._path, self._owner, self._name = os.path.abspath(path), os.getpid(), origin.id
        self._run, real = default_name if target.run is None else target.run, os.path.realpath(path)
        self._orders = {"path": real, "also": list(also), "origin": asdict(origin), "reserve": reserve}
        is_shared = origin.ranks > 1 and os.path.basename(real) == f"rank_{origin.rank}"
        self._job = {"root": os.path.dirname(real) if is_shared else real, "chosen": target.run is not None}
        self._target, self._start = (
            replace(target, run=self._run),
            (origin.token or origin.setting) if is_shared else origin.id,
        )
        self._desk: Desk | None = None
        self._presence: IO[str] | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._listener: threading.Thread | None = None
        self._leaving = threading.Event()
        self._trouble, self._done, self._started, self._starts = "", False, False, 0
        self.news: list[str] = []
        """This is what the shipper has told the job of its run."""

    @property
    def target(self) -> Target:
        """This has the run's name as the shipper has settled it."""
        return replace(self._target, run=self._run)

    def start(self) -> "Shipper":
        if self._started:
            return self
        self._started = True
        try:
            answers = self._sign_in()
            self._see_to_child()
            self._listener = threading.Thread(target=self._listen, args=[answers], name="dumpline-shipper", daemon=True)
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
        if self._presence and self._desk:
            self._presence.close()
            if self._listener and self._listener.is_alive():
                self._listener.join(timeout)
                self._leaving.set()
                self._listener.join()
            self._desk.sign_out(self._name)
            if self._child:
                self._part_from(self._child, bool(self._desk.names()))
            self._desk.clear()
            self._presence = self._child = None
        if self._done:
            return ""
        self._warn(f"The last steps were not sent within {timeout:g} seconds")
        return f"Not every step was shipped. {self._trouble}. {self._remedy()}"

    def _sign_in(self) -> IO[bytes]:
        self._desk = Desk.named(key := self._key())
        try:
            self._presence, answers = self._desk.sign_in(self._name, self._orders)
        except FileNotFoundError:  # the last of its ranks has just cleared it
            self._desk = Desk.named(key)
            self._presence, answers = self._desk.sign_in(self._name, self._orders)
        return answers

    def _key(self) -> str:
        """Equal for the ranks that can share a shipper. Other users can see it, so no password goes into it."""
        target = self._target
        store = target.store or os.environ.get("DUMPLINE_STORE", "")
        broker = target.broker or os.environ.get("DUMPLINE_BROKER", "")
        places = redact(store) if "://" in store else os.path.abspath(store), redact(broker)
        return digest(ascii((self._job, target.run, target.ranks, self._start, places)))

    def _see_to_child(self) -> None:
        """Raises OSError, also once its children have ended too often."""
        assert self._desk
        if (self._child and self._child.poll() is None) or (turn := self._desk.take_turn()) is None:
            return
        try:
            if self._name not in self._desk.names():  # it has just been released
                return
            if self._starts == MAX_STARTS:
                raise OSError(["it was killed", *self._desk.log.read_text(errors="replace").splitlines()][-1])
            self._starts += 1
            with self._desk.log.open("wb") as output:
                self._child = start_module("dumpline.api.shipper", output.fileno(), [turn])
        finally:
            os.close(turn)
        assert self._child.stdin
        with contextlib.suppress(OSError), self._child.stdin as orders:  # a child that has died is started again
            orders.write(
                json.dumps(self._job | {"target": asdict(self._target), "desk": str(self._desk.path)}).encode() + b"\n"
            )

    def _listen(self, answers: IO[bytes]) -> None:
        assert self._desk
        unread = b""
        with answers:
            while not self._leaving.wait(LISTEN_SECONDS):
                try:
                    self._see_to_child()
                    trouble = "" if self._name in self._desk.names() else f"its folder, {self._desk.path}, was deleted"
                except OSError as error:
                    trouble = str(error)
                # Read last, since the shipper answers before it lets a rank go.
                *lines, unread = (unread + answers.read()).split(b"\n")
                if not all(self._hear(*line.decode(errors="replace").split(" ", 1)) for line in lines):
                    return
                if trouble:
                    self._warn(f"The shipping process stopped: {trouble}")
                    return

    def _hear(self, kind: str, text: str) -> bool:
        """False if nothing more will come."""
        if kind == RUN:
            self._run = text
        elif kind == NEWS:
            self.news += [text] * (len(self.news) < MAX_NEWS)
            log.warning("%s", text)
        elif kind != DONE:
            self._warn(text)
        self._done = kind == DONE
        return kind not in (DONE, FAILED)

    @staticmethod
    def _part_from(child: "subprocess.Popen[bytes]", is_needed: bool) -> None:
        if not is_needed:
            child.kill()
        threading.Thread(target=child.wait, name="dumpline-shipper", daemon=True).start()

    def _warn(self, trouble: str) -> None:
        if not self._trouble:
            self._trouble = trouble.rstrip(".")
            log.warning("%s. Training goes on. %s", self._trouble, self._remedy())

    def _remedy(self) -> str:
        return f"The steps stay in {self._path}, and `dumpline push` or `analyze` with --run {self._run} sends any left"
