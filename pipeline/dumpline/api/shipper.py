"""The process that ships the steps of one host's ranks. `capture.shipping` starts it, and reads its answers."""

import contextlib
import json
import logging
import os
import sys
import threading
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from dumpline.api.pushing import all_ranks
from dumpline.api.shipper_trimming import Trimmer
from dumpline.api.watch_link import Followed, Link, RunningJob
from dumpline.api.watching import MAX_BACKLOG, follow
from dumpline.capture.shipping_desk import DONE, FAILED, NEWS, RUN, TROUBLE, Desk
from dumpline.errors import DumplineError, Unavailable
from dumpline.model.origins import Origin
from dumpline.processes import take_process
from dumpline.submit.watchpoints import Watchlist

ORPHAN_SECONDS = 600.0
"""How long it goes on sending after the job has died."""
LEFT_SECONDS = 5.0
NICENESS = 5


class Host(logging.Handler):
    """The ranks that have signed in at a desk. It passes Dumpline's warnings on to them."""

    def __init__(self, desk: Desk, orders: dict[str, Any]) -> None:
        super().__init__(logging.WARNING)
        self._desk, self._root, self._target = desk, orders["root"], orders["target"]
        self._job = RunningJob(self.folders, self._release, orders["chosen"], partial(self._say, RUN))
        self._also: dict[str, list[str]] = {}
        self._reserves: dict[str, int] = {}
        self._trimmers: dict[str, Trimmer] = {}

    def ship(self) -> None:
        try:
            self._follow(self._root, self._job)
        except (DumplineError, OSError) as error:
            self._say(FAILED, f"Shipping stopped: {error}")
            for name in self._desk.names():
                self._desk.sign_out(name)

    def folders(self) -> list[Followed]:
        folders = []
        for name in self._desk.names():
            with contextlib.suppress(OSError):  # it has just signed out
                orders, has_ended = self._desk.orders(name)
                if name not in self._also and self._job.run:
                    self._desk.answer(name, RUN, self._job.run.name)
                self._also[name], self._reserves[name] = orders["also"], orders["reserve"]
                folders.append(
                    (orders["origin"]["rank"], Followed(orders["path"], Origin(**orders["origin"]), has_ended))
                )
        return [folder for _, folder in sorted(folders, key=lambda pair: pair[0])]

    def has_ended(self) -> bool:
        return all(folder.has_ended for folder in self.folders())

    def emit(self, record: logging.LogRecord) -> None:
        """A host's ranks mostly share one terminal, so news goes only to the lowest that still lives."""
        if isinstance(sys.exc_info()[1], Unavailable):
            self._say(TROUBLE, record.getMessage())
        elif origin := next((folder.origin for folder in self.folders() if not folder.has_ended), None):
            self._desk.answer(origin.id, NEWS, record.getMessage())
        else:
            self._say(NEWS, record.getMessage())

    def _follow(self, path: str, job: RunningJob) -> None:
        link = Link(
            self._target["run"],
            self._target["store"],
            self._target["broker"],
            path,
            Watchlist(),
            job,
            tags=self._target["tags"],
        )

        def between_scans() -> bool:
            if job is self._job and job.run and self._target["max_bytes"] is not None:
                self._trim(link)
            return self.has_ended()

        follow(link, all_ranks(self._target["ranks"]), None, None, between_scans, MAX_BACKLOG)

    def _trim(self, link: Link) -> None:
        for folder in self.folders():
            assert folder.origin
            rank, ranks, name = folder.origin.rank, folder.origin.ranks, folder.origin.id
            # A process on its own ships the whole dump, and may have launched the ranks.
            found = {rank: folder.path} if ranks > 1 else _rank_folders(folder.path)
            for number, path in found.items():
                if path not in self._trimmers:
                    limits = self._target["max_bytes"], self._reserves[name]
                    self._trimmers[path] = Trimmer(link, path, number, max(ranks, len(found)), *limits)
                self._trimmers[path].trim()

    def _release(self, folders: list[Followed]) -> None:
        for origin in filter(None, (folder.origin for folder in folders)):
            for path in self._also[origin.id]:
                once = [Followed(os.path.realpath(path), origin, has_ended=True)]
                self._follow(path, replace(self._job, folders=once.copy, release=lambda folders: None))
            self._desk.answer(origin.id, DONE, "")
            self._desk.sign_out(origin.id)

    def _say(self, kind: str, text: str) -> None:
        for name in self._desk.names():
            self._desk.answer(name, kind, text)


def _rank_folders(root: str) -> dict[int, str]:
    return {int(path.name[5:]): str(path) for path in Path(root).glob("rank_*") if path.name[5:].isdecimal()}


def main() -> None:
    take_process()
    orders = json.loads(sys.stdin.readline())
    desk = Desk(Path(orders["desk"]))
    host = Host(desk, orders)
    os.nice(NICENESS)
    logging.getLogger("dumpline").addHandler(host)
    threading.Thread(target=_end_when_left, args=(host, desk), daemon=True).start()
    host.ship()
    desk.clear()
    os._exit(0)  # a thread may be waiting for a server


def _end_when_left(host: Host, desk: Desk) -> None:
    """A server that is down would otherwise keep it for ever."""
    needed = time.monotonic()
    while time.monotonic() - needed < (ORPHAN_SECONDS if desk.names() else LEFT_SECONDS):
        time.sleep(1)
        needed = needed if host.has_ended() else time.monotonic()
    for name in desk.names():
        desk.sign_out(name)
    desk.clear()
    os._exit(1)


if __name__ == "__main__":
    main()
