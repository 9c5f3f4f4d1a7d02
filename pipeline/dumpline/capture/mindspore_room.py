"""Keep a MindSpore dump from filling its disk or passing `max_bytes`, and note the steps that this costs."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path

from dumpline.blobs.source import LocalSource
from dumpline.capture.earlier_starts import replace_file
from dumpline.capture.mindspore_usage import REST, Usage, free_bytes
from dumpline.formats.mindspore.metadata import ORDER
from dumpline.formats.mindspore.undumped import SKIPPED, Shortage, Skip, read_skips
from dumpline.model.codec import encode
from dumpline.model.spans import extend

WAIT_SECONDS, POLL_SECONDS = 30.0, 0.05
"""A step waits this long for the shipper to make room. After a wait in vain, none waits until there is room again."""
NOTE_SECONDS = 1.0

log = logging.getLogger("dumpline")


class Room:
    """It deletes nothing. Under `max_bytes` the shipper does, which alone knows what has been measured."""

    def __init__(
        self, path: str, place: Callable[[], tuple[int, int]], reserve: int, max_bytes: int | None, is_shipped: bool
    ) -> None:
        """`place` gives the process's rank and the number of ranks. `reserve` bytes of the disk are to stay free."""
        self._path, self._place, self._reserve, self._max_bytes = path, place, reserve, max_bytes
        self._can_wait, self._waited_in_vain = is_shipped and max_bytes is not None, False
        self._usage: Usage | None = None
        self._began, self._free_at_first = time.time_ns() // 1_000, free_bytes(path)
        self._skips: dict[Shortage, Skip] = {}
        self._saved, self._is_saved, self._next_count = 0.0, True, 0.0
        self._has_dumped = False
        self._warnings: set[str] = set()

    def admits(self, step: int) -> bool:
        """False if the step is not to be dumped, which is then noted."""
        deadline = time.monotonic() + WAIT_SECONDS * (self._can_wait and self._has_dumped and not self._waited_in_vain)
        while (shortage := self._shortage()) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        self._waited_in_vain = bool(shortage)
        if shortage:
            self.skip(step, shortage)
        return not shortage

    def note_dumped(self, step: int) -> None:
        self._has_dumped = True
        self._own_usage().count_step(step)

    def is_disk_full(self) -> bool:
        return (free := free_bytes(self._path)) is not None and free < self._reserve

    def skip(self, step: int, shortage: Shortage) -> None:
        skip = self._skips.setdefault(shortage, Skip(shortage, self._began, 0, []))
        is_new = not skip.steps
        extend(skip.steps, step)
        skip.noted, self._is_saved = time.time_ns() // 1_000, False
        if is_new and shortage == "disk":
            why = f"it would leave less than {self._reserve:,} bytes free on its disk"
            self._say_stop(step, why, "Free some space, select less in the config, or give the Dumper max_bytes")
        elif is_new:
            why = f"it would pass max_bytes, which is {self._max_bytes:,}, and no measured step can make room"
            self._say_stop(step, why, "Raise max_bytes, or select less in the config")
        if is_new or time.monotonic() - self._saved > NOTE_SECONDS:
            self.save()

    def save(self) -> None:
        """If this fails, the next call tries again."""
        if self._is_saved:
            return
        folder, self._saved = f"{self._own_usage().rank_folder}/{ORDER}", time.monotonic()
        earlier = [skip for skip in read_skips(LocalSource(), folder)[0] if skip.job_began != self._began]
        try:
            os.makedirs(folder, exist_ok=True)
            replace_file(Path(folder, SKIPPED), encode([*earlier, *self._skips.values()]))
            self._is_saved = True
        except OSError as error:
            self._warn("note", f"The steps that were not dumped could not be noted: {error}. Training goes on")

    def warn_if_filling(self) -> None:
        """For a job whose steps aren't marked, so that none can be left out."""
        usage, now = self._own_usage(), time.monotonic()
        if not usage.has_grown_since(self._began):  # it may yet mark them
            return
        remedy = "The dump cannot stop unless its steps are marked, with dumper.steps() or dumper.callback()"
        if (free := free_bytes(self._path)) is not None and self._free_at_first is not None:
            if free < self._reserve:
                self._warn("full", f"The disk of {self._path} is nearly full: {free:,} bytes are free. {remedy}")
            elif free < (self._free_at_first + self._reserve) / 2:
                self._warn("half", f"The disk of {self._path} is filling up: {free:,} bytes are free. {remedy}")
        if self._max_bytes is not None and "max_bytes" not in self._warnings and now >= self._next_count:
            usage.count_all()
            self._next_count = now + REST * (time.monotonic() - now)
            if usage.used > self._max_bytes:
                self._warn("max_bytes", f"{usage.rank_folder} has passed max_bytes. {remedy}")

    def _shortage(self) -> Shortage | None:
        usage = self._own_usage()
        if self._max_bytes is not None:
            if not self._has_dumped or usage.used + usage.largest_step > self._max_bytes:
                usage.count_all()  # the shipper may have made room
            # What earlier starts left can go only once the shipper has a step of this one to send.
            is_first = self._can_wait and not self._has_dumped
            if usage.used + usage.largest_step > self._max_bytes and not is_first:
                return "max_bytes"
        # Every rank may be about to write its step to this disk.
        free, needed = free_bytes(self._path), usage.largest_step * self._place()[1]
        return "disk" if free is not None and free - needed < self._reserve else None

    def _own_usage(self) -> Usage:
        folder = f"{self._path}/rank_{self._place()[0]}"
        if not self._usage or self._usage.rank_folder != folder:
            self._usage = Usage(folder)
        return self._usage

    def _say_stop(self, step: int, why: str, remedy: str) -> None:
        text = "The dump in %s stops at step %d, since %s. Training goes on, and so does the dump if room is made. %s"
        log.warning(text, self._path, step, why, remedy)

    def _warn(self, topic: str, text: str) -> None:
        if topic not in self._warnings:
            self._warnings.add(topic)
            log.warning("%s", text)
