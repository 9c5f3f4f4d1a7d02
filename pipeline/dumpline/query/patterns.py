"""Matching nodes' names against text with wildcards, in time that is linear in both."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from dumpline.errors import BadArgument
from dumpline.watchpoints.patterns import of_scope

MAX_PATTERN = 4_096
# With no graph, a dump's names have `_` for both `/` and `.`.
_WILD = {"*": ".*", "?": ".", "/": "[/_]", ".": "[._]"}


def matching(names: pa.ChunkedArray, match: str) -> pa.ChunkedArray:
    """Where any part of a name fits, in any letter case."""
    _require_short(match)
    pattern = "".join(_WILD.get(each) or f"\\x{{{ord(each):x}}}" for each in re.sub(r"\*+", "*", match))
    return pc.match_substring_regex(names, pattern, ignore_case=True)


def within(names: pa.ChunkedArray, scope: str) -> pa.ChunkedArray:
    """Where a name is the scope's, or lies below it."""
    _require_short(scope)
    return pc.match_substring_regex(names, of_scope(scope.strip(), gradients=False))


def _require_short(text: str) -> None:
    if len(text) > MAX_PATTERN:
        raise BadArgument(f"The text to match has {len(text):,} characters; the limit is {MAX_PATTERN:,}.")
