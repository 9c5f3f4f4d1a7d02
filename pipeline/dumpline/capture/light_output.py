"""Write a light recording such that a disk that hangs doesn't hold up the job."""

import queue
import threading
from collections import deque
from collections.abc import Callable
from functools import partial

from dumpline.capture.folder import MAX_GAPS, RankFolder
from dumpline.capture.output import Output
from dumpline.capture.step_record import StepRecord
from dumpline.capture.value_files import HeldValues, ValueFiles
from dumpline.capture.window_file import WindowFile
from dumpline.capture.writing import StepWriter
from dumpline.formats.recorded.windows import WINDOW_BYTES, encode_frame
from dumpline.model.spans import Spans, extend
from dumpline.model.verdict import LIGHT_CAVEAT

MAX_WAITING_BYTES = 8 << 20
"""This many bytes of light steps may wait for a window."""
LEAST_WINDOW_BYTES = 4 << 10
MAX_FRAME_BYTES = 2 << 10
"""A light step that has more to tell is written as a file of its own."""
MAX_TASKS = 8
"""This many detailed steps may wait for the disk."""
PATIENCE_SECONDS = 0.5
"""The job waits this long for a detailed step to be written, and not at all while the disk is behind."""
CLOSING_SECONDS = 10.0
TICK_SECONDS = 0.2


class LightOutput(Output):
    """A thread of its own does all that touches the folder. The training thread only fills the window it was handed."""

    def __init__(self, folder: RankFolder, writer: StepWriter, warn: Callable[[str], None], has_windows: bool) -> None:
        super().__init__(folder, writer, warn)
        self._has_windows, self._windows = has_windows, 0
        self._window_bytes = max(LEAST_WINDOW_BYTES, min(WINDOW_BYTES, folder.max_bytes // 8))
        self._tasks: queue.Queue[Callable[[], None]] = queue.Queue()
        self._window: WindowFile | None = None
        self._spares: deque[WindowFile] = deque()
        self._waiting: deque[tuple[int, bytes]] = deque()
        self._waiting_bytes = 0
        self._dropped: Spans = []
        self._trouble = ""
        """This says why the last window could not be made."""
        self._is_closed = False

    def open(self) -> None:
        threading.Thread(target=self._work, name="dumpline-writer", daemon=True).start()
        self._submit(self._open, CLOSING_SECONDS / 5)

    def values(self, step: int) -> ValueFiles:
        return HeldValues(self._folder, step)

    def write(self, record: StepRecord, values: ValueFiles, *, for_good: bool) -> None:
        if record.is_light and record.totals:
            frame = encode_frame(record.step, record.totals)
            if not (record.logged or record.problems or record.caveats) and len(frame) <= MAX_FRAME_BYTES:
                self._append(record.step, frame)
                return
            record.caveats[LIGHT_CAVEAT] = None
        self._catch_up()
        if self._tasks.unfinished_tasks < MAX_TASKS + for_good:
            self._submit(partial(self._write_detailed, record, values, for_good), PATIENCE_SECONDS)
        else:
            self._drop(record.step)
            record.release()

    def lose(self, record: StepRecord, values: ValueFiles, error: Exception) -> None:
        if self._tasks.unfinished_tasks < MAX_TASKS:
            self._submit(partial(super().lose, record, values, error))
        else:
            self._drop(record.step)

    def save_status(self) -> None:
        self._submit(super().save_status)

    def close(self) -> None:
        done = threading.Event()
        self._tasks.put(partial(self._close, done))
        if not done.wait(CLOSING_SECONDS):
            self._warn(f"The last steps have not reached {self._folder.path}, whose disk doesn't answer")

    def _append(self, step: int, frame: bytes) -> None:
        self._catch_up()
        if self._waiting_bytes + len(frame) > MAX_WAITING_BYTES:
            self._drop(step)
            return
        self._waiting.append((step, frame))
        self._waiting_bytes += len(frame)
        self._catch_up()

    def _catch_up(self) -> None:
        self._fill(self._submit)
        if self._dropped and not self._tasks.unfinished_tasks:
            self._submit(partial(self._note_dropped, self._dropped))
            self._dropped = []

    def _fill(self, do: Callable[[Callable[[], None]], object]) -> None:
        """Move waiting steps into windows, as far as there are any."""
        while self._waiting:
            if self._window and self._window.append(*self._waiting[0]):
                self._waiting_bytes -= len(self._waiting.popleft()[1])
            elif self._spares:
                full, self._window = self._window, self._spares.popleft()
                do(full.seal if full else self._prepare)
            else:
                return

    def _drop(self, step: int) -> None:
        if len(self._dropped) < MAX_GAPS:
            extend(self._dropped, step)
        else:
            self._dropped[-1] = self._dropped[-1][0], step
        self._warn(f"Step {step} could not be written to {self._folder.path}: {self._cause}")

    @property
    def _cause(self) -> str:
        return self._trouble or "the disk did not keep up"

    def _submit(self, task: Callable[[], None], patience: float = 0.0) -> None:
        is_idle, done = not self._tasks.unfinished_tasks, threading.Event()
        self._tasks.put(partial(_then, task, done.set))
        if patience and is_idle:
            done.wait(patience)

    def _work(self) -> None:
        while not self._is_closed:
            try:
                task = self._tasks.get(timeout=TICK_SECONDS)
            except queue.Empty:
                task = None
            try:
                if task:
                    task()
                self._prepare()
            except Exception as error:
                self._warn(f"{self._folder.path} is not whole: the recorder failed with {error!r:.200}")
            if task:
                self._tasks.task_done()
            if window := self._window:
                window.announce()

    def _open(self) -> None:
        super().open()
        self._prepare()

    def _prepare(self) -> None:
        """Have the next window ready."""
        try:
            if self._has_windows and not self._spares and not self._is_closed:
                self._spares.append(WindowFile(self._folder, self._windows, self._window_bytes))
                self._windows, self._trouble = self._windows + 1, ""
        except OSError as error:
            self._trouble = str(error.strerror)

    def _write_detailed(self, record: StepRecord, values: ValueFiles, for_good: bool) -> None:
        assert isinstance(values, HeldValues)
        values.write_out(record)
        super().write(record, values, for_good=for_good)

    def _note_dropped(self, steps: Spans) -> None:
        for first, last in steps:
            self._folder.note_lost(first, last, f"it could not be written: {self._cause}")

    def _close(self, done: threading.Event) -> None:
        """The training thread has let go of everything."""
        self._prepare()
        while self._waiting and self._spares:
            self._fill(lambda task: task())
            self._prepare()
        for step, _ in self._waiting:
            self._drop(step)
        self._is_closed, windows, self._window = True, [self._window, *self._spares], None
        for window in filter(None, windows):
            window.seal()
        self._note_dropped(self._dropped)
        super().close()
        done.set()


def _then(task: Callable[[], None], afterwards: Callable[[], None]) -> None:
    try:
        task()
    finally:
        afterwards()
