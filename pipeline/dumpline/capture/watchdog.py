"""Beat a rank's pulse from a thread of its own, and write down where the training thread is once a step is overdue.

It takes no signal handler, and never stops the job.
"""

import contextlib
import statistics
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from dumpline.capture import standstill
from dumpline.capture.earlier_starts import replace_file
from dumpline.capture.pulse import Pulse
from dumpline.formats.recorded import layout
from dumpline.model.codec import encode
from dumpline.model.halts import OVERDUE_SECONDS, Halt

BEAT_SECONDS = 0.2
AGAIN = 1.5
"""It is written down again each time that it has lasted this many times as long."""
PATIENCE_SECONDS, PATIENCE_STEPS, LONGEST_PATIENCE = 30.0, 10, 300.0
FIRST_STEP = 4
"""The first step has this many times the patience."""
COMPUTING = 0.2
"""A thread that has had this share of a processor is computing."""
STARTING_SECONDS, CLOSING_SECONDS = 1.0, 2.0
"""The job waits no longer for a disk that doesn't answer."""


class Watchdog:
    def __init__(self, pulse: Pulse, least_patience: float, folder: Callable[[], Path | None]) -> None:
        """`folder` gives None until the rank's folder is open."""
        self._pulse, self._least_patience, self._folder = pulse, least_patience, folder
        self._thread = threading.Thread(target=self._work, name="dumpline-watchdog", daemon=True)
        self._ready, self._closing = threading.Event(), threading.Event()
        self._trainer = threading.current_thread()
        self._is_mapped = False
        self._ticks, self._moved, self._last_call = -1, time.monotonic(), -1
        self._written: Halt | None = None
        self._last: Halt | None = None
        """This is what it is to write as it ends."""
        self._processor = 0.0, time.monotonic()

    def start(self) -> None:
        self._trainer = threading.current_thread()
        self._thread.start()
        self._ready.wait(STARTING_SECONDS)

    def close(self, error: BaseException | None) -> None:
        """A hang that a person or a signal handler ends stays on disk, as if the job had been killed in it."""
        halt = self._written
        if isinstance(error, Exception):
            last = standstill.raised(self._halt(), error)
            has_stood = halt and halt.step == last.step and halt.source != last.source
            self._last = replace(last, stood_at=halt.source) if halt and has_stood else last
        elif error and halt and halt.step == self._pulse.step and self._still(halt) >= halt.patience_at_end:
            self._last = replace(halt, still=self._still(halt))
        else:
            self._pulse.enter("closed")
        self._closing.set()
        self._thread.join(CLOSING_SECONDS)

    def _still(self, written: Halt) -> float:
        """The interruption itself may have passed for a sign of life."""
        return max(written.still, time.monotonic() - self._moved)

    def _work(self) -> None:
        while True:
            is_closing = self._closing.is_set()
            with contextlib.suppress(Exception):  # the steps' own files tell of a disk's trouble
                self._look(is_closing)
            self._ready.set()
            if is_closing:
                self._pulse.unmap()
                return
            self._closing.wait(BEAT_SECONDS)

    def _look(self, is_closing: bool) -> None:
        pulse = self._pulse
        if pulse.ticks != self._ticks:
            self._ticks, self._moved, self._last_call = pulse.ticks, time.monotonic(), pulse.last_call
        pulse.beat(self._last.still if self._last else time.monotonic() - self._moved)
        if not (folder := self._folder()):
            return
        if not self._is_mapped:
            pulse.map_to(folder / layout.PULSE)
            self._is_mapped = True
        if self._last:
            replace_file(folder / layout.HALT, encode(self._last))
        elif self._written and (is_closing or self._written.step != pulse.step):
            (folder / layout.HALT).unlink(missing_ok=True)
            self._written = None
        elif time.monotonic() - pulse.step_began >= OVERDUE_SECONDS and self._is_news(halt := self._halt()):
            frame = sys._current_frames().get(self._trainer.ident or 0)
            self._written = standstill.standing_at(
                replace(halt, work="computing" if self._is_computing() else ""), frame
            )
            replace_file(folder / layout.HALT, encode(self._written))
        elif not self._written:
            self._is_computing()

    def _halt(self) -> Halt:
        pulse, now, floor = self._pulse, time.monotonic(), self._least_patience
        usual = statistics.median(durations) if (durations := list(pulse.durations)) else None
        patience = FIRST_STEP * floor
        if usual is not None:
            patience = max(floor, 2 * usual, min(LONGEST_PATIENCE, max(PATIENCE_STEPS * usual, 2 * pulse.longest)))
        times = {"seconds": now - pulse.step_began, "still": now - self._moved, "patience": patience}
        times |= dict(zip(("time", "uptime"), pulse.beat(times["still"]), strict=True))
        return Halt("overdue", pulse.step, pulse.phase, usual=usual, last_call=self._last_call, **times)  # type: ignore[arg-type]

    def _is_news(self, halt: Halt) -> bool:
        if not (last := self._written):
            return halt.seconds >= halt.overdue_after
        has_moved = halt.still < last.still >= min(2 * OVERDUE_SECONDS, halt.patience)
        has_lasted = halt.still >= max(AGAIN * last.still, 2 * OVERDUE_SECONDS) or halt.seconds >= AGAIN * last.seconds
        has_run_out = any(last.still < limit <= halt.still for limit in (halt.patience, halt.patience_with_silence))
        return has_moved or has_lasted or has_run_out

    def _is_computing(self) -> bool:
        """That is since this was last asked."""
        if not self._trainer.is_alive() or not hasattr(time, "pthread_getcpuclockid"):
            return False
        now = time.clock_gettime(time.pthread_getcpuclockid(self._trainer.ident or 0)), time.monotonic()
        before, self._processor = self._processor, now
        return now[0] - before[0] > COMPUTING * (now[1] - before[1])
