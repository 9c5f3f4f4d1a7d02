"""Manage one rank's folder: its status, its budget of bytes, and files that appear whole or not at all."""

import contextlib
import errno
import itertools
import logging
from collections import deque
from pathlib import Path

from dumpline.capture.earlier_starts import EarlierStart, Files, earlier_starts, replace_file
from dumpline.capture.written_steps import WrittenSteps
from dumpline.formats.recorded import layout
from dumpline.formats.recorded.layout import REMOVED, Gap, Status
from dumpline.model.codec import encode
from dumpline.model.spans import Spans, extend, united

STATUS_BYTES = 16 << 10
"""The status is padded to this size, so that it can be rewritten on a full disk."""
MAX_GAPS = 50
STATUS_STEPS = 100
"""While steps are being removed or lost, the status is written again after this many."""

log = logging.getLogger("dumpline")


class RankFolder:
    """Once the budget is spent, the oldest steps make room, and the evidence of earlier starts' faults goes last.

    After a step that is to be kept for good, only the earlier starts' other steps make room.
    """

    def __init__(self, path: Path, status: Status, max_bytes: int) -> None:
        self.rank_path, self.status, self.max_bytes = path, status, max_bytes
        self.path = path
        """This is the folder that this start writes to."""
        self._earlier: deque[tuple[EarlierStart, Files]] = deque()
        self._steps = WrittenSteps()
        self._evidence: deque[tuple[EarlierStart, Files]] = deque()
        self._used, self._unsaved, self._warned = STATUS_BYTES, 0, False
        self._shelf: Path | None = None
        self.is_open = False
        self.graphs = 0
        """This is the number of the next graph."""

    def open(self) -> None:
        """What earlier starts have left stays where it is, and counts toward the budget."""
        self.rank_path.mkdir(parents=True, exist_ok=True)
        starts, self.path = earlier_starts(self.rank_path)
        for start in starts:
            self._earlier.extend((start, files) for files in start.ordinary)
            self._evidence.extend([(start, start.evidence)] if start.evidence else [])
            self._used += start.fixed_bytes + sum(sum(files.values()) for files in (*start.ordinary, start.evidence))
        with contextlib.suppress(OSError):  # the first step meets it too, and reports it
            self.claim(0)
        self.path.mkdir(exist_ok=True)
        self.save_status()
        self.is_open = True

    def reserve(self, size: int) -> None:
        """Count a file that is written without a claim, before the folder is opened."""
        self._used += size

    def shelf(self, step: int) -> Path:
        if not self._shelf or self._shelf.name != layout.shelf_of(step):
            (shelf := self.path / layout.shelf_of(step)).mkdir(parents=True, exist_ok=True)
            self._shelf = shelf
        return self._shelf

    def claim(self, size: int) -> None:
        """Raises OSError if the budget has no room."""
        if self._used + size > self.max_bytes:
            if not self._can_free(self._used + size - self.max_bytes):
                raise OSError(errno.EDQUOT, f"the recording has reached max_bytes, which is {self.max_bytes:,}")
            while self._used + size > self.max_bytes:
                self._remove_oldest()
        self._used += size

    def refund(self, size: int) -> None:
        self._used -= size

    def write(self, path: Path, data: bytes) -> None:
        self.claim(len(data))
        try:
            replace_file(path, data)
        except OSError:
            self._shelf = None  # it may have been deleted
            self.refund(len(data))
            raise

    def note_written(self, step: int, files: Files, *, for_good: bool) -> None:
        extend(self.status.steps, step)
        self._steps.add(step, files)
        if is_first_fault := for_good and self.status.fault is None:
            self.status.fault = step
        if is_first_fault or self._unsaved >= STATUS_STEPS:
            self.save_status()

    def note_window(self, steps: Spans, files: Files) -> None:
        self.status.steps = united([*self.status.steps, *steps])
        self._steps.add_window(steps[-1][1], files)

    def note_lost(self, first: int, last: int, reason: str) -> None:
        gaps, spans = self.status.gaps, self.status.steps
        goes_on = gaps and gaps[-1].reason == reason and gaps[-1].last in (first - 1, spans[-1][1])
        self.status.steps = united([*spans, (first, last)])
        self._unsaved += last - first + 1
        if goes_on or len(gaps) >= MAX_GAPS:
            gaps[-1].last = max(gaps[-1].last, last)
        else:
            gaps.append(Gap(first, last, reason))
        if not goes_on or self._unsaved >= STATUS_STEPS:
            self.save_status()

    def save_status(self) -> None:
        """If it cannot be written at all, the recording is never closed, and so reads as incomplete."""
        data, path, self._unsaved = encode(self.status).ljust(STATUS_BYTES), self.path / layout.STATUS, 0
        try:
            replace_file(path, data)
        except OSError:
            with contextlib.suppress(OSError), path.open("r+b") as file:
                file.write(data)
                file.truncate()

    def _can_free(self, size: int) -> bool:
        if self.status.fault is None:
            size -= self._steps.size
        earlier = itertools.chain(self._earlier, self._evidence if self.status.fault is None else ())
        sizes = (sum(files.values()) for _, files in earlier)
        return any(freed >= size for freed in itertools.accumulate(sizes, initial=0))

    def _remove_oldest(self) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "%s has reached max_bytes. From now on, its oldest steps make room for new ones", self.rank_path
            )
        if self._earlier or not self._steps:
            start, files = (self._earlier or self._evidence).popleft()
            start.note_removal()
        else:
            step, files = self._steps.pop_oldest()
            self._note_removal(step)
        for path, size in files.items():
            path.unlink(missing_ok=True)
            self._used -= size
        for shelf in {path.parent for path in files} - {self._shelf, self.rank_path, self.path}:
            with contextlib.suppress(OSError):  # it still holds something
                shelf.rmdir()

    def _note_removal(self, step: int) -> None:
        self._unsaved += 1
        if (gaps := self.status.gaps) and gaps[0].reason == REMOVED:
            gaps[0].last = max(gaps[0].last, step)
        else:
            gaps.insert(0, Gap(self.status.steps[0][0], step, REMOVED))
            self.save_status()
