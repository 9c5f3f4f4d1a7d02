"""The `iteration` of a dump config: `all`, or numbers and inclusive ranges joined by `|`."""

import re
import sys
from functools import lru_cache

_PIECE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_ALLOWED = re.compile(r"[0-9|-]*")


@lru_cache(maxsize=32)
def ranges_of(iteration: str | int) -> dict[str, range]:
    """The steps of each piece. MindSpore accepts pieces such as `2-1` and `1-`, which have none.

    Raises ValueError.
    """
    text = str(iteration).replace(" ", "").lower()
    if text == "all" or iteration == 0:  # up to MindSpore 1.2 it was a number, and 0 meant all
        return {"all": range(sys.maxsize)}
    if not _ALLOWED.fullmatch(text):
        raise ValueError('should be "all", or steps and ranges joined by |, such as "0|5-8"')
    matches = {piece: _PIECE.fullmatch(piece) for piece in text.split("|")}
    return {piece: range(int(m[1]), int(m[2] or m[1]) + 1) if m else range(0) for piece, m in matches.items()}


def count_steps(iteration: str | int) -> int:
    """How many it selects, or `sys.maxsize` for all."""
    count = reached = 0
    for steps in sorted(ranges_of(iteration).values(), key=lambda each: each.start):
        count += len(range(max(steps.start, reached), steps.stop))
        reached = max(reached, steps.stop if steps else 0)
    return count
