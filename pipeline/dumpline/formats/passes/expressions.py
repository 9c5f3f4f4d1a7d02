"""The right-hand side of a text graph's statement: callee, arguments and attributes."""

import json
import re
from typing import NamedTuple

from dumpline.formats.passes.brackets import Unbalanced, split
from dumpline.formats.passes.values import types_in, value_of

_OPENING = re.compile(r"[(\[{]")
_BLOCK = re.compile(r" *+(?:(\w+): )?\{")
_PRIMITIVE = re.compile(r"^(?:S[-_]Prim[-_])?(?:PrimFunc_)?")


class Expression(NamedTuple):
    callee: str
    """Without the list of the subgraphs that an indirect call may reach."""
    arguments: list[str]
    attributes: str
    """As JSON."""

    @property
    def op_type(self) -> str:
        return _PRIMITIVE.sub("", self.callee.partition("{")[0])


def parse_expression(text: str) -> Expression:
    """Raises Unbalanced."""
    at, targets = 0, None
    while opening := _OPENING.search(text, at):
        start = opening.start()
        items, at = split(text, start)
        if opening[0] == "(" and not text.endswith("$", 0, start):
            return Expression(
                text[: start if text.startswith("call @") else targets or start], items, _attributes(text, at)
            )
        targets = start if opening[0] == "[" and text.startswith("(", at) else None
    raise Unbalanced


def _attributes(text: str, at: int) -> str:
    """Those of the primitive, as in a `.pb`. The other blocks hold the compiler's own marks and serial numbers."""
    attributes = "{}"
    while block := _BLOCK.match(text, at):
        items, at = split(text, block.end() - 1)
        if block[1] == "primitive_attrs":
            members = (item.partition(":") for item in items)
            attributes = json.dumps({name: value_of(value.strip()) for name, _, value in members})
    if "\n" in text[at:].rstrip():
        raise Unbalanced
    return attributes


def parse_types(text: str) -> tuple[list[str], str]:
    """From `(<a>, <b>) -> (<c>)`, the types of the arguments and of the result. What is broken is left out."""
    arguments: list[str] = []
    try:
        items, end = split(text, 0) if text.startswith("(") else ([], 0)
        arguments = types_in(items)
    except Unbalanced:
        end = max(text.rfind(" -> ("), 0)
    return arguments, text[end + 5 : -1] if text.startswith(" -> (", end) else ""
