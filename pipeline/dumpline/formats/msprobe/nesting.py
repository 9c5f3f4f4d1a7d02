"""Which module each call ran in, from `construct.json`, and its source lines, from `stack.json`."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from dumpline.errors import BadFile
from dumpline.formats.msprobe.names import FORWARD, parse_name, unwrapped
from dumpline.graph.scopes import MAX_DEPTH
from dumpline.graph.stacks import Frame, pack_stack

OPTIMIZER = "optimizer"
"""What msprobe gives as the parent of the calls in an optimizer's step."""

_FRAME = re.compile(r"File ([^\n\0]{1,4096}?), line (\d{1,9}), in [^\n]*\n?(.*)", re.DOTALL)


def parents_in(construct: Mapping[str, Any]) -> dict[str, str]:
    """For forward calls. msprobe loses track of a backward call whose hook never fires, so those are no parents."""
    parents = {}
    for name, value in construct.items():
        parent = value[0] if isinstance(value, list) and value else value
        if (parent is None or isinstance(parent, str)) and parse_name(name).direction == FORWARD:
            parents[name] = parent if parent and parse_name(parent).direction == FORWARD else ""
    return parents


def stacks_in(document: Mapping[str, Any]) -> dict[str, str]:
    stacks: dict[str, str] = {}
    try:
        for label, entry in document.items():
            # Earlier releases list the frames under each call's name.
            names, frames = entry if entry and isinstance(entry[0], list) else ([label], entry)
            found = filter(None, map(_FRAME.fullmatch, frames or ()))
            stack = pack_stack(Frame(each[1], int(each[2]), " ".join(each[3].split())) for each in found)
            stacks |= dict.fromkeys(map(str, names), stack)
    except (TypeError, ValueError, KeyError):
        raise BadFile("is not a list of calls and their frames") from None
    return stacks


class Scopes:
    """A module's scope is its parent's, then its own attribute and class: `blocks-Sequential/0-Block`."""

    def __init__(self, parents: Mapping[str, str]) -> None:
        self._parents = parents
        self._known = {"": ""}

    def of_call(self, name: str) -> str:
        parsed = parse_name(name)
        scope = self._inside(parsed.forward if parsed.path is not None else self._parents.get(parsed.forward, ""), 0)
        return scope if parsed.direction == FORWARD else f"Gradients/{scope}".rstrip("/")

    def _inside(self, module: str, depth: int) -> str:
        if module not in self._known:
            parsed, parent = parse_name(module), self._parents.get(module, "") if depth < MAX_DEPTH else ""
            label = module
            if parsed.path is not None:
                attribute = parsed.path.removeprefix(f"{parse_name(parent).path}.")
                label = f"{attribute}-{parsed.op_type.partition('.')[2]}".lstrip("-")
            self._known[module] = f"{self._inside(parent, depth + 1)}/{label.replace('/', '_')}".lstrip("/")
        return self._known[module]


def structural_keys(parents: Mapping[str, str]) -> dict[str, str]:
    """For forward API calls: their module's call and their turn in it, which an extra call elsewhere leaves alone."""
    turns: Counter[tuple[str, str]] = Counter()
    keys = {}
    for name in sorted(parents, key=lambda name: parse_name(name).number):
        parsed, parent = parse_name(name), parents[name]
        if parsed.path is None:
            keys[name] = f"{unwrapped(parent)}/{parsed.op_type}#{turns[parent, parsed.op_type]}".lstrip("/")
            turns[parent, parsed.op_type] += 1
    return keys
