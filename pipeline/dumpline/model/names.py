"""Finding nodes and watchpoints by a name that a person typed."""

import difflib
import heapq
import re
from collections.abc import Callable, Collection

from dumpline.errors import BadArgument, NodeNotFound

_SEPARATORS = str.maketrans("/\\. ", "____")
_NUMBER = re.compile(r"-op\d+$")
_MOST_COMPARED = 2_000


def flatten(name: str) -> str:
    """A name as MindSpore spells it in a file name."""
    return name.translate(_SEPARATORS)


def choose(wanted: str, names: Collection[str]) -> list[str]:
    """The names that fit best: the whole name, else its end, else any part in any letter case.

    Raises NodeNotFound, with near matches.
    """
    if wanted in names:
        return [wanted]
    tail, folded = "/" + wanted.strip().lstrip("/"), flatten(wanted.strip()).casefold()
    tests: list[Callable[[str], bool]] = [
        lambda name: name.endswith(tail),
        lambda name: flatten(name).casefold() == folded,
        lambda name: _NUMBER.sub("", flatten(name)).casefold().endswith("_" + folded) and "-op" in name,
        lambda name: folded in flatten(name).casefold(),
    ]
    for test in tests if folded else []:
        if found := list(filter(test, names)):
            return found
    near = _near(folded, names)
    raise NodeNotFound(f"No node matches {wanted!r}." + (listed(" Near matches:", near) if near else ""))


def choose_one(wanted: str, names: Collection[str]) -> str:
    found = choose(wanted, names)
    if len(found) > 1:
        raise NodeNotFound(listed(f"{wanted!r} matches {len(found):,} nodes. Give more of the name:", found))
    return found[0]


def listed(title: str, names: list[str]) -> str:
    """A message's first line, and below it the first few of those to choose from."""
    return "\n  ".join([title, *names[:10], *["..."] * (len(names) > 10)])


def _near(folded: str, names: Collection[str]) -> list[str]:
    """Compares with each name's end, since that is what people type."""
    folded = folded[-200:]
    pairs = {folded[at : at + 2] for at in range(len(folded) - 1)}
    ends = {name: flatten(name).casefold() for name in names}
    if "-op" not in folded:
        ends = {name: _NUMBER.sub("", end) for name, end in ends.items()}
    ends = {name: end[-len(folded) - 1 :] for name, end in ends.items()}
    likely = heapq.nlargest(_MOST_COMPARED, ends, key=lambda name: sum(pair in ends[name] for pair in pairs))
    scores = {name: difflib.SequenceMatcher(None, folded, ends[name]).ratio() for name in likely}
    return [name for name in heapq.nlargest(5, scores, key=scores.__getitem__) if scores[name] >= 0.55]


def require_watchpoint(name: str, names: Collection[str]) -> None:
    if name not in names:
        near = difflib.get_close_matches(name, names, 3) or [each for each in names if name in each][:3]
        hint = f"Did you mean {' or '.join(near)}?" if near else "dumpline watchpoints lists those it has."
        raise BadArgument(f"The run has no watchpoint {name!r}. {hint}")
