"""One rank's folder: its status, its budget of bytes, and files that appear whole or not at all."""

import contextlib
import errno
import logging
import shutil
from collections import deque
from pathlib import Path

from dumpline.formats.recorded import layout
from dumpline.formats.recorded.layout import Gap, Status
from dumpline.model.codec import decode, encode
from dumpline.model.spans import extend, to_spans

EARLIER = ".earlier"
STATUS_BYTES = 16 << 10
"""The status is padded to this size, so that it can be rewritten on a full disk."""
MAX_GAPS = 50
STATUS_STEPS = 100
"""While steps are being removed or lost, the status is written again after this many."""
REMOVED = "removed to keep the recording within max_bytes"

log = logging.getLogger("dumpline")


class RankFolder:
    """Once the budget is spent, the oldest steps make room, until a step is to be kept for good."""

    def __init__(self, path: Path, status: Status, max_bytes: int) -> None:
        self.path, self.status, self._max_bytes = path, status, max_bytes
        self._steps: deque[tuple[int, dict[Path, int]]] = deque()
        self._used, self._unsaved, self._rolling = STATUS_BYTES, 0, True
        self._shelf: Path | None = None
        self.graphs = 0
        """The number of the next graph."""

    def open(self, first_step: int) -> None:
        """Steps that an earlier job left are kept if they come before `first_step`, and else set aside."""
        self.path.mkdir(parents=True, exist_ok=True)
        names = [layout.GRAPH_FILE.fullmatch(each.name) for each in self.path.iterdir()]
        graphs = [self.path / each[0] for each in names if each]
        steps: dict[int, dict[Path, int]] = {}
        for path in self.path.glob("steps_*/*"):
            if match := layout.STEP_FILE.fullmatch(path.name) or layout.VALUES_FILE.fullmatch(path.name):
                steps.setdefault(int(match[1]), {})[path] = path.stat().st_size
            elif path.name.startswith(".step_") and path.name.endswith(".tmp"):
                path.unlink()
        self._steps.extend(sorted((step, files) for step, files in steps.items() if step < first_step))
        if replaced := [path for step, files in steps.items() if step >= first_step for path in files]:
            self._set_aside(replaced, graphs, first_step)
        if self._steps:
            self._resume(graphs, first_step)
        else:
            for path in graphs:
                path.unlink()
        self.save_status()

    def shelf(self, step: int) -> Path:
        if not self._shelf or self._shelf.name != layout.shelf_of(step):
            (shelf := self.path / layout.shelf_of(step)).mkdir(parents=True, exist_ok=True)
            self._shelf = shelf
        return self._shelf

    def claim(self, size: int) -> None:
        """Raises OSError if the budget has no room."""
        if self._used + size > self._max_bytes:
            if not self._rolling or self._max_bytes - size < self._used - sum(self._freeable(size)):
                raise OSError(errno.EDQUOT, f"the recording has reached max_bytes, which is {self._max_bytes:,}")
            while self._used + size > self._max_bytes:
                self._remove_oldest()
        self._used += size

    def refund(self, size: int) -> None:
        self._used -= size

    def write(self, path: Path, data: bytes) -> None:
        self.claim(len(data))
        try:
            _replace(path, data)
        except OSError:
            self._shelf = None  # it may have been deleted
            self.refund(len(data))
            raise

    def note_written(self, step: int, files: dict[Path, int], *, for_good: bool) -> None:
        extend(self.status.steps, step)
        self._steps.append((step, files))
        self._rolling &= not for_good
        if self._unsaved >= STATUS_STEPS:
            self.save_status()

    def note_lost(self, step: int, reason: str) -> None:
        gaps, spans = self.status.gaps, self.status.steps
        goes_on = gaps and spans and gaps[-1].last == spans[-1][1] and gaps[-1].reason == reason
        extend(spans, step)
        self._unsaved += 1
        if goes_on or len(gaps) >= MAX_GAPS:
            gaps[-1].last = step
        else:
            gaps.append(Gap(step, step, reason))
        if not goes_on or self._unsaved >= STATUS_STEPS:
            self.save_status()

    def save_status(self) -> None:
        """If it cannot be written at all, the recording is never closed, and so reads as incomplete."""
        data, path, self._unsaved = encode(self.status).ljust(STATUS_BYTES), self.path / layout.STATUS, 0
        try:
            _replace(path, data)
        except OSError:
            with contextlib.suppress(OSError), path.open("r+b") as file:
                file.write(data)
                file.truncate()

    def _freeable(self, size: int) -> list[int]:
        """The sizes of as many of the oldest steps as `size` needs."""
        sizes, lacking = [], self._used + size - self._max_bytes
        for _, files in self._steps:
            sizes.append(sum(files.values()))
            if (lacking := lacking - sizes[-1]) <= 0:
                break
        return sizes

    def _remove_oldest(self) -> None:
        step, files = self._steps.popleft()
        for path, size in files.items():
            path.unlink(missing_ok=True)
            self._used -= size
        if path.parent != self._shelf:
            with contextlib.suppress(OSError):
                path.parent.rmdir()
        self._unsaved += 1
        if (gaps := self.status.gaps) and gaps[0].reason == REMOVED:
            gaps[0].last = step
        else:
            log.warning("%s has reached max_bytes. From now on, its oldest steps make room for new ones", self.path)
            gaps.insert(0, Gap(step, step, REMOVED))
            self.save_status()

    def _set_aside(self, files: list[Path], graphs: list[Path], first_step: int) -> None:
        earlier = self.path / EARLIER
        shutil.rmtree(earlier, ignore_errors=True)
        for path in files:
            (earlier / path.parent.name).mkdir(parents=True, exist_ok=True)
            path.replace(earlier / path.parent.name / path.name)
        for path in [*graphs, *self.path.glob(layout.STATUS)]:
            shutil.copyfile(path, earlier / path.name)
        text = "%s held an earlier job's steps from %d on. They are in %s until a later job's take their place"
        log.warning(text, self.path, first_step, earlier)

    def _resume(self, graphs: list[Path], first_step: int) -> None:
        self.graphs = 1 + max((int(each.stem.removeprefix("graph_")) for each in graphs), default=-1)
        self._used += sum(each.stat().st_size for each in graphs) + sum(sum(each.values()) for _, each in self._steps)
        self.status.steps = to_spans(step for step, _ in self._steps)
        with contextlib.suppress(OSError, ValueError):
            gaps = decode(Status, (self.path / layout.STATUS).read_bytes()).gaps
            self.status.gaps = [
                Gap(each.first, min(each.last, first_step - 1), each.reason) for each in gaps if each.first < first_step
            ]


def _replace(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}.tmp")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise
