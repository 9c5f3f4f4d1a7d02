"""The `# In file` comments that tie an operator to source code."""

import re
from functools import lru_cache

from dumpline.graph.stacks import Frame

_MARK = "In file "
# The line, perhaps a last line and columns, and then the code between slashes.
_PLACE = re.compile(r"[:(](\d{1,9})(?:~\d{1,9})?\)?(?:, ?\d{1,9}~\d{1,9})?(?:/|$)")
_LONGEST = 4096


def frames_in(text: str) -> list[Frame]:
    """In the order in which they are written."""
    return [frame for line in text.split("\n") if (frame := frame_in(line))]


def frame_in(line: str) -> Frame | None:
    return _parse(line[:_LONGEST])


@lru_cache(maxsize=8192)
def _parse(line: str) -> Frame | None:
    rest = line.partition(_MARK)[2].replace("\0", "").rstrip()
    place = _PLACE.search(rest, 1)
    if place is None:
        return None
    return Frame(rest[: place.start()], int(place[1]), rest[place.end() :].removesuffix("/").strip())
