"""Find where in the job's source a call was made."""

import linecache
import os
from collections.abc import Mapping
from types import CodeType, FrameType
from typing import NamedTuple

from dumpline.graph.stacks import Frame

MAX_FRAMES = 12
NOWHERE = -1
_HIDDEN = 1 << 16


class _Line(NamedTuple):
    file: str
    line: int
    caller: int


class CallStacks:
    """Numbers each distinct call stack. Frames in `hidden` folders are left out, but set their bits in `met`."""

    def __init__(self, hidden: Mapping[str, int] | None = None) -> None:
        self._hidden = {os.path.dirname(__file__): 0, "<frozen ": 0, **(hidden or {})}
        self.met = 0
        """This holds the bits of the hidden folders that the latest stack passed through."""
        self._lines: list[_Line] = []
        self._numbers: dict[tuple[str, int, int], int] = {}
        self._bits: dict[str, int] = {}

    def of(self, frame: FrameType | None, stop: FrameType | None = None, caller: int = NOWHERE) -> int:
        """Return the number of the stack from `frame` outwards. From `stop` on, the stack `caller` is used."""
        lines, met = [], 0
        while frame is not None and frame is not stop:
            file = frame.f_code.co_filename
            if (bits := self._bits.get(file)) is None:
                bits = self._bits[file] = self._bits_of(file)
            if not bits:
                lines.append((file, frame.f_lineno))
            met |= bits
            frame = frame.f_back
        self.met = met
        stack = NOWHERE if frame is None else caller
        for file, line in reversed(lines):
            stack = self._number(file, line, stack)
        return stack

    def inside(self, code: CodeType | None, caller: int) -> int:
        """Return the stack for the first line of a function that was called from `caller`."""
        if code is None or self._bits_of(code.co_filename):
            return caller
        return self._number(code.co_filename, code.co_firstlineno, caller)

    def frames(self, stack: int) -> list[Frame]:
        """Return the frames, innermost first. A long stack loses those of installed packages first."""
        lines = []
        while stack != NOWHERE:
            file, line, stack = self._lines[stack]
            lines.append((file, line or 0))
        ranked = sorted(range(len(lines)), key=lambda at: at > MAX_FRAMES // 2 and "-packages/" in lines[at][0])
        kept = [lines[at] for at in sorted(ranked[:MAX_FRAMES])]
        return [Frame(_text(file), line, _text(linecache.getline(file, line).strip()[:200])) for file, line in kept]

    def _bits_of(self, file: str) -> int:
        return max((_HIDDEN | bits for folder, bits in self._hidden.items() if file.startswith(folder)), default=0)

    def _number(self, file: str, line: int, caller: int) -> int:
        if (number := self._numbers.get((file, line, caller))) is None:
            number = self._numbers[file, line, caller] = len(self._lines)
            self._lines.append(_Line(file, line, caller))
        return number


def _text(text: str) -> str:
    return text.encode(errors="replace").decode()
