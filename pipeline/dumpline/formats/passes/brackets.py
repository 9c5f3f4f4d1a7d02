"""Splitting the bracketed lists of a text graph, in linear time and without recursion."""

import re

_PAIRS = {"(": ")", "[": "]", "{": "}"}
# MindSpore escapes nothing in a string, so a quote is taken as one only where a value can begin or end.
# A list with no other inside it is passed over whole.
_MARK = re.compile(r"""(\([^()\[\]{}"]*+\)|\[[^()\[\]{}"']*+\])|[()\[\]{},]|(?<=[(\[{ ])"|(?<=Script\[)'""")
_STRING_ENDS = {'"': re.compile(r'"(?=, |: |[)\]}])'), "'": re.compile(r"'(?=\])")}


class Unbalanced(ValueError):
    """A bracket is not closed, or is closed by one of another kind."""


def split(text: str, start: int) -> tuple[list[str], int]:
    """The items of the list whose opening bracket is at `start`, and the position after its closing one."""
    items: list[str] = []
    expected = [_PAIRS[text[start]]]
    item = at = start + 1
    while match := _MARK.search(text, at):
        mark, at = match[0], match.end()
        if match[1]:
            continue
        if mark in _PAIRS:
            expected.append(_PAIRS[mark])
        elif mark in _STRING_ENDS:
            if not (end := _STRING_ENDS[mark].search(text, at)):
                break
            at = end.end()
        elif mark != "," and mark != expected.pop():
            break
        if not expected or (mark == "," and len(expected) == 1):
            if (piece := text[item : at - 1].strip()) or expected:
                items.append(piece)
            item = at
        if not expected:
            return _rejoin_strings(items), at
    raise Unbalanced


def _rejoin_strings(items: list[str]) -> list[str]:
    """A string that holds `", ` seems to end there, and leaves an item with a closing quote alone."""
    joined: list[str] = []
    opened = None
    for item in items:
        if item.startswith('"'):
            opened = len(joined)
        joined.append(item)
        if opened is not None and opened < len(joined) - 1 and item.endswith('"') and item.count('"') % 2:
            joined[opened:] = [", ".join(joined[opened:])]
            opened = None
    return joined
