"""Finding the names that hold a piece of text."""

import re
from collections.abc import Sequence

import numpy as np

from dumpline.graph.columns import Indices


class TextIndex:
    """All names in lower case as one string, which is scanned far faster than name by name."""

    def __init__(self, names: Sequence[str]) -> None:
        text = "\0".join(names)
        if not text.isascii() or text.count("\0") >= len(names):
            # Lowering can change the length of a name that isn't ASCII.
            names = [name.lower().replace("\0", " ") for name in names]
            text = "\0".join(names)
        self._text = text.lower() + "\0"
        self._ends = np.cumsum(np.fromiter(map(len, names), np.int64, len(names)) + 1)

    def find(self, text: str, *, in_base: bool = False) -> Indices:
        """In any letter case, and in order. With `in_base`, no `/` may follow the text's last occurrence."""
        if not text or "\0" in text:
            return np.arange(0 if text else len(self._ends))
        wanted = text.lower()
        # Taking the rest of the name gives one match per name.
        matches = re.finditer(re.escape(wanted) + "[^\0]*", self._text)
        if in_base:
            starts = [each.start() for each in matches if "/" not in each[0].rpartition(wanted)[2]]
        else:
            starts = [each.start() for each in matches]
        return np.searchsorted(self._ends, np.array(starts, np.int64), side="right")
