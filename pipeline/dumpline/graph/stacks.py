"""Source stacks. One is kept as text, so that nodes can share it: a frame per line, innermost first."""

import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

# Users also keep their own code in folders named `mindspore`, so the framework is known by its subpackages.
_FRAMEWORK = re.compile(
    r"(?:^|/)mindspore/(?:(?:_\w+|nn|ops|mint|common|graph|train|numpy|scipy|parallel|communication|boost|"
    r"experimental|rewrite|dataset|utils|hal|runtime|tools)/|amp\.py)"
)
_INSTALLED = re.compile(r"/(?:site|dist)-packages/")


class Frame(NamedTuple):
    file: str
    line: int
    code: str

    def __str__(self) -> str:
        return f"{self.file and posixpath.normpath(self.file)}:{self.line}"


def pack_stack(frames: Iterable[Frame]) -> str:
    return "\n".join(f"{frame.file}\0{frame.line}\0{frame.code}" for frame in frames)


def unpack_stack(stack: str) -> list[Frame]:
    rows = (line.split("\0", 2) for line in stack.split("\n") if line)
    return [Frame(file, int(line), code) for file, line, code in rows]


def user_frame(stack: str) -> Frame | None:
    """The innermost frame in the user's own code: outside installed packages if any is, else outside the framework."""
    frames = [frame for frame in unpack_stack(stack) if not _FRAMEWORK.search(frame.file)]
    own = [frame for frame in frames if not _INSTALLED.search(frame.file)]
    return next(iter(own or frames), None)
