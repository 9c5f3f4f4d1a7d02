"""The types and literals of a text graph."""

import re
from itertools import chain, islice, repeat
from typing import Any

from dumpline.formats.passes.brackets import Unbalanced, split
from dumpline.graph.model import MONAD, TensorType

MAX_NESTING = 16
"""A literal is kept as text below this depth."""
MAX_TEXT = 4_096
"""A literal that is kept as text is cut to this length."""
MAX_SLOTS = 65_536

_SHORT_DTYPES = {"f": "float", "i": "int", "u": "uint", "bf": "bfloat"}
_DTYPE = re.compile(r"bool|string|(?:u?int|b?float|complex)\d{1,3}|(f|i|u|bf)(\d{1,2})")
_TENSOR = re.compile(r"(?:Ref\[)?(?:Tensor|Any\(Tensor\))[\[(](\w+)")
_SHAPE = re.compile(r"(?:\{shape:)?\(((?:-?\d{1,18}(?:, ?)?){0,64}+)\)")
_SEQUENCE = re.compile(r"(?:Tuple|List)\[")
_SEQUENCE_SHAPE = re.compile(r"(?:Tuple|List)Shape[(\[]")
_REPEATED = re.compile(r"\*(\d{1,9})$")
_TYPED = re.compile(r"(?:(Bool)|[IU]\d{1,2}|B?F\d\d)\(([^()]*)\)")
_INTEGER = re.compile(r"-?\d{1,20}")
_FLOAT = re.compile(r"-?\d{1,40}(?:\.\d{0,40})?(?:e[-+]?\d{1,2})?")
_WORDS = {"true": True, "false": False, "None": None}


def types_in(items: list[str]) -> list[str]:
    """From a list that was split at every comma, its types: each runs from a `<` to the next."""
    types: list[list[str]] = []
    for item in items:
        if item.startswith("<") or not types:
            types.append([])
        types[-1].append(item)
    return [", ".join(pieces) for pieces in types]


def slots_of(text: str) -> tuple[TensorType, ...]:
    """The output slots of a type such as `<Tensor[Float32], (2, 4)>`. One that is not known has none."""
    try:
        kind, shape, *_ = [*split(f"({text[1:]})", 0)[0], "", ""]
        kind = kind.partition(">")[0]
        if kind in ("null", "unknown", ""):
            return ()
        if not (sequence := _SEQUENCE.match(kind)):
            return (_slot(kind, shape),)
        shapes = split(shape, match.end() - 1)[0] if (match := _SEQUENCE_SHAPE.match(shape)) else []
        kinds = chain.from_iterable(map(_repeats, split(kind, sequence.end() - 1)[0]))
        # A tuple lists a shape for each element, which keeps a damaged count from making slots without end.
        return tuple(map(_slot, islice(kinds, MAX_SLOTS), shapes or repeat("", 64)))
    except Unbalanced:
        return ()


def _repeats(kind: str) -> "repeat[str]":
    match = _REPEATED.search(kind[-10:])
    return repeat(kind[: -len(match[0])], int(match[1])) if match else repeat(kind, 1)


def _slot(kind: str, shape: str) -> TensorType:
    tensor, sizes = _TENSOR.match(kind), _SHAPE.match(shape)
    if not tensor:
        return TensorType(MONAD if kind in ("UMonad", "IOMonad") else _dtype(kind), ())
    return TensorType(_dtype(tensor[1]), tuple(map(int, _INTEGER.findall(sizes[1]))) if sizes else ())


def _dtype(name: str) -> str:
    match = _DTYPE.fullmatch(name.lower())
    return "" if not match else _SHORT_DTYPES[match[1]] + match[2] if match[1] else match[0]


def value_of(text: str, depth: int = 0) -> Any:
    """A number, boolean, string or list of them. Anything else stays text."""
    if typed := _TYPED.fullmatch(text):
        if typed[1]:
            return typed[2] in ("1", "true")
        return float(typed[2]) if "F" in text[:2] and _FLOAT.fullmatch(typed[2]) else value_of(typed[2])
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    if text[:1] in ("(", "[") and depth < MAX_NESTING:
        try:
            items, end = split(text, 0)
            if end == len(text):
                return [value_of(item, depth + 1) for item in items]
        except Unbalanced:
            pass
    if len(text) > 1 and text[0] == text[-1] == '"':
        text = text[1:-1]
    return text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + "..."
