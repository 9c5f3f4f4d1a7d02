"""A pickle of plain values, read as data: nothing that it names is imported or called.

Python's unpickler is unsafe even with every global refused. A few bytes make it fill gigabytes for its memo, or hash
nested tuples for ever.
"""

import pickle
import struct
from typing import Any

from dumpline.errors import BadFile
from dumpline.formats.failures import KILLED

MAX_VALUES, MAX_CONTAINERS = 16_000_000, 2_000_000
TOO_MANY = f"has too many values; the limit is {MAX_VALUES:,}, in {MAX_CONTAINERS:,} lists and dicts"

_GET, _PUT, _STOP = pickle.BINGET[0], pickle.BINPUT[0], pickle.STOP[0]
_ARGUMENTS = {
    code[0]: struct.Struct(layout)
    for layout, codes in {
        "<B": (pickle.BININT1, pickle.SHORT_BINUNICODE, pickle.LONG1, pickle.PROTO),
        "<H": (pickle.BININT2,),
        "<i": (pickle.BININT,),
        "<I": (pickle.BINUNICODE, pickle.LONG_BINGET, pickle.LONG_BINPUT),
        "<Q": (pickle.FRAME,),
        ">d": (pickle.BINFLOAT,),
    }.items()
    for code in codes
}
_NUMBERS = pickle.BININT1 + pickle.BININT2 + pickle.BININT + pickle.BINFLOAT
_TEXTS = pickle.BINUNICODE + pickle.SHORT_BINUNICODE
_CONSTANTS = {pickle.NONE[0]: None, pickle.NEWTRUE[0]: True, pickle.NEWFALSE[0]: False}
_TUPLES = {pickle.EMPTY_TUPLE[0]: 0, pickle.TUPLE1[0]: 1, pickle.TUPLE2[0]: 2, pickle.TUPLE3[0]: 3}
_CONTAINERS = pickle.EMPTY_LIST + pickle.EMPTY_DICT + pickle.TUPLE + bytes(_TUPLES)
_GLOBALS = pickle.GLOBAL + pickle.STACK_GLOBAL + pickle.INST + pickle.EXT1 + pickle.EXT2 + pickle.EXT4


def plain_values(data: bytes) -> Any:
    """Tuples come as lists, as they do from JSON. Raises BadFile."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}
    at = containers = 0
    try:
        for _ in range(MAX_VALUES):
            code, at = data[at], at + 1
            if code == _GET:
                stack.append(memo[data[at]])
                at += 1
            elif layout := _ARGUMENTS.get(code):
                (number,), at = layout.unpack_from(data, at), at + layout.size
                at = _with_argument(code, number, data, at, stack, memo)
            elif code == _PUT:
                memo[data[at]], at = stack[-1], at + 1
            elif code == _STOP:
                return stack.pop()
            elif (containers := containers + (code in _CONTAINERS)) > MAX_CONTAINERS:
                break
            else:
                _build(code, stack, marks, memo)
    except (LookupError, TypeError, AttributeError, ValueError, struct.error) as error:
        is_short = isinstance(error, struct.error) or (at >= len(data) and isinstance(error, IndexError))
        raise BadFile(f"is cut short. {KILLED}" if is_short else f"is a damaged pickle, near byte {at:,}") from None
    raise BadFile(TOO_MANY)


def _with_argument(code: int, number: Any, data: bytes, at: int, stack: list[Any], memo: dict[int, Any]) -> int:
    """Returns where the next opcode is."""
    if code in _NUMBERS:
        stack.append(number)
    elif code in _TEXTS:
        stack.append(data[at : at + number].decode(errors="replace"))
        return at + int(number)
    elif code in pickle.LONG_BINGET:
        stack.append(memo[number])
    elif code in pickle.LONG_BINPUT:
        memo[number] = stack[-1]
    elif code in pickle.LONG1:
        stack.append(int.from_bytes(data[at : at + number], "little", signed=True))
        return at + int(number)
    return at


def _build(code: int, stack: list[Any], marks: list[int], memo: dict[int, Any]) -> None:
    if code in pickle.MARK:
        marks.append(len(stack))
    elif code in pickle.EMPTY_LIST:
        stack.append([])
    elif code in pickle.APPENDS or code in pickle.APPEND:
        items = _popped(stack, marks.pop() if code in pickle.APPENDS else len(stack) - 1)
        stack[-1].extend(items)
    elif code in _CONSTANTS:
        stack.append(_CONSTANTS[code])
    elif code in pickle.EMPTY_DICT:
        stack.append({})
    elif code in pickle.SETITEMS or code in pickle.SETITEM:
        items = _popped(stack, marks.pop() if code in pickle.SETITEMS else len(stack) - 2)
        # Numbers can be chosen to have one hash, and texts cannot.
        keys = (str(key) if type(key) is int else key for key in items[::2] if type(key) is not float)
        stack[-1].update(zip(keys, items[1::2], strict=True))
    elif code in _TUPLES or code in pickle.TUPLE:
        stack.append(_popped(stack, marks.pop() if code in pickle.TUPLE else len(stack) - _TUPLES[code]))
    elif code in pickle.MEMOIZE:
        memo[len(memo)] = stack[-1]
    elif code in _GLOBALS:
        raise BadFile("names a class or a function in its pickle, and Dumpline loads only plain values")
    else:
        raise ValueError(code)


def _popped(stack: list[Any], start: int) -> list[Any]:
    items = stack[start:]
    del stack[start:]
    return items
