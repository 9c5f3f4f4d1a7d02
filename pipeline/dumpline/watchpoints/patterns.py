"""Scopes, globs and regular expressions as patterns for RE2, which takes time linear in the length of a name."""

import math
import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from dumpline.model.names import flatten

MAX_LENGTH = 1_000
MAX_REGEX_COST = 20_000
"""A regular expression's length times its counted repeats, which bounds the work for each character of a name."""

# With no graph, a dump's names have `_` for both `/` and `.`.
_WILD = {"*": ".*", "?": ".", "/": "[/_]", ".": "[._]"}
# MindSpore names a cell by its attribute and its class, as in `fc1-Dense`, and numbers operators.
_CLASS = "(?-i:-_?[A-Z][0-9A-Za-z]*|-op[0-9]+)?"
_REPEAT = re.compile(r"(?<!\\x)\{(?:\d+,)?(\d+),?\}")


def of_words(words: Iterable[str]) -> str:
    return f"(?i)^(?:{'|'.join(map(_literal, words))})$"


def of_glob(glob: str) -> str:
    return f"(?i)^{''.join(_WILD.get(each) or _literal(each) for each in re.sub(r'[*]+', '*', glob))}$"


def of_scope(scope: str, gradients: bool) -> str:
    """`_` ends a scope only in a name that has no other separator. `gradients` adds the scope's backward pass."""
    levels = scope.strip("/").split("/")
    full = "/".join(_literal(each) + _CLASS for each in levels)
    flat = "_".join(_literal(flatten(each)) + _CLASS for each in levels)
    return f"(?i)^{'(?:Gradients[/_])?' * gradients}(?:{full}(?:[/.].*)?|{flat}(?:_[^/.]*)?)$"


def checked_regex(regex: str) -> str:
    """Raises ValueError for one that is malformed or too costly."""
    try:
        pc.match_substring_regex(pa.array([""]), regex)
    except pa.ArrowInvalid as error:
        cause = str(error).removeprefix("Invalid regular expression: ")
        raise ValueError(
            f"is not a regular expression that RE2 takes ({cause}). It has no look-around or back-references; "
            "for `*` as a wildcard, use glob"
        ) from None
    # RE2 itself refuses nested repeats that multiply to over 1,000.
    cost = len(regex) * min(1_000, math.prod(max(1, int(each)) for each in _REPEAT.findall(regex)))
    if cost > MAX_REGEX_COST:
        raise ValueError(
            f"is too costly: its length times its counted repeats is {cost:,}, and the limit is {MAX_REGEX_COST:,}. "
            "Use + or * in place of a count"
        )
    return regex


def _literal(text: str) -> str:
    return "".join(each if each.isalnum() else f"\\x{{{ord(each):x}}}" for each in text)
