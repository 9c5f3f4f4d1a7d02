"""The `# In file` comments that tie an operator to source code."""

import re

from dumpline.graph.stacks import Frame

_LINE = re.compile(r"In file (.+?)[:(](\d{1,9})(?:~\d+)?\)?(?:, ?\d+~\d+)?(?:/(.*?)/?)?\s*$")


def frames_in(text: str) -> list[Frame]:
    """In the order in which they are written."""
    matches = (_LINE.search(line[:4096].replace("\0", "")) for line in text.splitlines())
    return [Frame(match[1], int(match[2]), (match[3] or "").strip()) for match in matches if match]
