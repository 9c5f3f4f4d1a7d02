"""Remember the files of a start's steps, oldest first, in memory that doesn't grow with each step."""

from collections import deque
from pathlib import Path

from dumpline.capture.earlier_starts import Files
from dumpline.formats.recorded import layout


class WrittenSteps:
    """Of each shelf between the first and the last it keeps only the size, and lists it again when its turn comes."""

    def __init__(self) -> None:
        self.size = 0
        self._oldest: deque[tuple[int, Files]] = deque()
        self._shelves: deque[tuple[Path, int, int]] = deque()
        """Each has its last step and its size."""
        self._newest: deque[tuple[int, Files]] = deque()
        self._windows: deque[tuple[int, Files]] = deque()

    def __bool__(self) -> bool:
        return bool(self._oldest or self._shelves or self._newest or self._windows)

    def add(self, step: int, files: Files) -> None:
        if self._newest and layout.shelf_of(last := self._newest[-1][0]) != layout.shelf_of(step):
            size = sum(sum(own.values()) for _, own in self._newest)
            self._shelves.append((next(iter(self._newest[-1][1])).parent, last, size))
            self._newest.clear()
        self._newest.append((step, files))
        self.size += sum(files.values())

    def add_window(self, last_step: int, files: Files) -> None:
        self._windows.append((last_step, files))
        self.size += sum(files.values())

    def pop_oldest(self) -> tuple[int, Files]:
        """Return a step and its files, or a window and its last step."""
        if not self._oldest and self._shelves:
            self._oldest = _listed(*self._shelves.popleft())
        queues = filter(None, (self._oldest or self._newest, self._windows))
        step, files = min(queues, key=lambda queue: queue[0][0]).popleft()
        self.size -= sum(files.values())
        return step, files


def _listed(shelf: Path, last: int, size: int) -> deque[tuple[int, Files]]:
    steps: dict[int, Files] = {}
    for path in shelf.glob("step_*"):
        if match := layout.STEP_FILE.fullmatch(path.name) or layout.VALUES_FILE.fullmatch(path.name):
            steps.setdefault(int(match[1]), {})[path] = path.stat().st_size
    if gone := size - sum(sum(files.values()) for files in steps.values()):  # someone else has deleted some
        own, path = steps.setdefault(last, {}), shelf / layout.step_name(last, "")
        own[path] = own.get(path, 0) + gone
    return deque(sorted(steps.items()))
