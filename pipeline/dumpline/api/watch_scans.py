"""A watcher's scans of its dump: whole ones, and between those quick ones that look only at the newest steps."""

import time
from collections.abc import Iterable, Iterator

from dumpline.api.watch_link import Followed, Link
from dumpline.errors import DumpNotFound
from dumpline.formats.contract import Dump, FoundRank, Memo
from dumpline.formats.discovery import find_dump
from dumpline.results.attempts import Attempt
from dumpline.submit.gate import Gate
from dumpline.submit.horizon import Horizon
from dumpline.submit.memo import FolderMemo
from dumpline.submit.outbox import Enqueue
from dumpline.submit.producer import Producer
from dumpline.submit.sending import Sent

QUICK_SHARE = 8
"""A whole scan follows once quick ones have taken this many times its processor time."""
IDLE_SHARE = 50
"""Or once nothing has changed for this many times as long, since a restarted job may be writing over old steps."""

_Dumps = list[tuple[Followed, Dump]]


class Scans:
    def __init__(self, link: Link, ranks: range, enqueue: Enqueue, upload: bool) -> None:
        self._link, self._ranks, self._enqueue, self.upload = link, ranks, enqueue, upload
        self._memo = FolderMemo()
        self._gate, self._horizon = Gate(self._memo), Horizon(self._memo)
        self._producer: Producer | None = None
        self._is_open = False
        self._last: tuple[list[Followed], int] | None = None
        """The folders of the last scan that ended well, and the period of the pace in which it fell."""
        self._whole_cost = self._quick_cost = self._whole_ended = 0.0
        self.sent = Sent()

    @property
    def is_confirming(self) -> bool:
        return self._gate.confirming

    @property
    def still_seconds(self) -> float:
        return self._memo.scanned - self._memo.changed

    def note_attempts(self, attempts: list[Attempt]) -> None:
        if self._producer:
            self._producer.holdings.add_attempts(attempts)

    def send_whole(self, folders: list[Followed], *, thorough: bool = False, leaving: bool = False) -> None:
        """Sends the steps that the job has finished writing.

        Light steps wait for a new file, or for the next period of the pace, which begins on all hosts at once.
        """
        pace, self._gate.confirming = self._link.pace, False
        if pace and not thorough and self._last == (folders, int(time.time() / pace)) and self._memo.is_still():
            return
        last, self._last, now, light = self._last, None, time.time(), dict(self.sent.light)
        is_due = thorough or not last or last[0] != folders or self._quick_cost >= QUICK_SHARE * self._whole_cost
        is_done = not is_due and self._horizon.hides_anything and self._scan_recent(folders)
        if self.sent.light != light:
            self._memo.changed = time.monotonic()
        if not is_done or time.monotonic() - max(self._memo.changed, self._whole_ended) > IDLE_SHARE * self._whole_cost:
            self._scan_whole(folders, leaving)
        if self.sent.light != light:
            self._memo.changed = time.monotonic()
        self._last = folders, int(now / (self._link.pace or 1))
        self._link.work()

    def send_all(self, folders: list[Followed]) -> None:
        """Trusts nothing that was remembered, of the dump or of the broker's jobs."""
        dumps, producer = self._dumps(folders, Memo()), self._new_producer()
        producer.add(self._checked_ranks(producer, dumps), _expected(dumps), self._ranks, ended=True)
        self._link.work()

    def _scan_recent(self, folders: list[Followed]) -> bool:
        assert self._producer
        began = time.thread_time()
        self._memo.begin_scan()
        self._producer.sender.upload = self.upload
        ranks = [
            self._gate.filter(found, is_partial=True) for found in self._found(self._dumps(folders, self._horizon))
        ]
        if is_done := self._producer.add_recent(ranks):
            self._horizon.advance(ranks, self._producer.is_settled)
        self._quick_cost += time.thread_time() - began
        return is_done

    def _scan_whole(self, folders: list[Followed], leaving: bool) -> None:
        began = time.thread_time()
        self._memo.begin_scan()
        dumps = self._dumps(folders, self._memo)
        producer = self._producer = self._producer or self._new_producer()
        ranks = [self._gate.filter(found, leaving=leaving) for found in self._checked_ranks(producer, dumps)]
        own, expected = len({found.rank for found in ranks}), _expected(dumps)
        self._link.note_share(own, max(len(self._ranks), len(expected)))
        # The watcher of a lone rank is never far behind, and gains little from batches.
        producer.sender.upload, producer.sender.batches = self.upload, own > 1
        producer.add(ranks, expected, self._ranks, ended=False)
        self._horizon = Horizon(self._memo)
        self._horizon.advance(ranks, producer.is_settled)
        if self._horizon.hides_anything:
            self._memo.stamps = {}  # they are too many to look at again
        self._whole_cost, self._quick_cost, self._whole_ended = time.thread_time() - began, 0.0, time.monotonic()

    def _dumps(self, folders: list[Followed], memo: Memo) -> _Dumps:
        """Raises DumpNotFound if no folder has one."""
        dumps, errors = [], []
        for folder in folders:
            try:
                dumps.append((folder, find_dump(self._link.source, folder.path, memo)))
            except DumpNotFound as error:
                errors.append(error)
                self._memo.expire(folder.path)
        if not dumps:
            raise errors[0]
        return dumps

    def _found(self, dumps: _Dumps) -> Iterator[FoundRank]:
        return (found for folder, dump in dumps for found in self._link.scan(folder, dump))

    def _checked_ranks(self, producer: Producer, dumps: _Dumps) -> Iterable[FoundRank]:
        """The first scan is checked whole, steps that are held back included, before anything of the run changes."""
        ranks: Iterable[FoundRank] = self._found(dumps)
        if not self._is_open:
            producer.refuse_another_dump(ranks := list(ranks))
            self._link.open_run()
            self._is_open = True
        return ranks

    def _new_producer(self) -> Producer:
        link = self._link
        producer = Producer(link.store.blobs, link.run, link.source, link.path, self._enqueue, self.upload, link.tags)
        producer.sender.sent, producer.watcher = self.sent, link.id
        return producer


def _expected(dumps: _Dumps) -> set[int]:
    return {rank for _, dump in dumps for rank in dump.expected_ranks()}
