"""A producer's announcements and jobs on their way out. What cannot be sent is kept for the next try."""

import time
from collections.abc import Callable, Sequence

from dumpline.blobs.contract import Blobs
from dumpline.model.jobs import Job
from dumpline.results import inbox
from dumpline.results.layout import Keys
from dumpline.results.notes import Announcement, Window
from dumpline.results.records import Rank, RankStep
from dumpline.submit.jobs import once_each

Enqueue = Callable[[Sequence[Job]], None]

BATCH_SECONDS = 0.25


class Outbox:
    def __init__(self, blobs: Blobs, keys: Keys, enqueue: Enqueue) -> None:
        self._blobs, self._keys, self._enqueue = blobs, keys, enqueue
        self.notes: list[Announcement | Window] = []
        self.ranks: list[Rank] = []
        self.steps: list[RankStep] = []
        self.jobs: list[Job] = []
        self._began: float | None = None

    def is_due(self) -> bool:
        """Whether it is long enough since it was first asked."""
        self._began = self._began or time.monotonic()
        return time.monotonic() - self._began > BATCH_SECONDS

    def send(self) -> None:
        """The store hears first, so a job that never reaches the ledger still keeps its run incomplete."""
        if self.ranks or self.steps:
            self.notes.append(Announcement(0, self.ranks, self.steps))
            self.ranks, self.steps = [], []
        self.send_notes()

    def send_notes(self) -> None:
        """Leaves the ranks and steps, and their jobs."""
        commit = Job(self._keys.run, "commit")
        while self.notes:
            inbox.post(self._blobs, self._keys, self.notes[0])
            del self.notes[0]
            if commit not in self.jobs[-1:]:
                self.jobs.append(commit)
        if self.jobs and not self.steps:
            self._enqueue(once_each(self.jobs))
            self.jobs = []
        self._began = None
