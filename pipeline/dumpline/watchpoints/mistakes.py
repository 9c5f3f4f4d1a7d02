"""Pydantic's errors in words, with a suggestion where there is a near match."""

import difflib
import re
from collections.abc import Collection, Iterator

from pydantic import BaseModel, ValidationError

from dumpline.watchpoints.document import Path
from dumpline.watchpoints.selection import Selection


def mistakes(error: ValidationError, model: type[BaseModel]) -> Iterator[tuple[Path, str]]:
    """Each one's place within the model, and what is wrong there."""
    details = error.errors()
    for each in details:
        path, kind = each["loc"], each["type"]
        if kind == "too_short" and any(other["loc"][:-1] == path for other in details):
            continue  # it is empty only because its items were refused
        if kind == "extra_forbidden":
            yield path, _unknown_key(path, model)
        elif kind == "literal_error":
            yield path, not_one_of(each["input"], re.findall("'(.*?)'", each["ctx"]["expected"]))
        elif kind == "value_error":
            yield path, f"{each['ctx']['error']}."
        elif kind == "missing":
            yield path, "is missing."
        elif kind in ("model_type", "dict_type"):
            yield path, f"should have keys and values, but is {shown(each['input'])}."
        elif kind == "string_pattern_mismatch":
            yield path, f"has a control character: {shown(each['input'])}."
        elif kind == "too_short":
            yield path, "is an empty list. Give an item, or leave the key out."
        else:
            rule = each["msg"].partition(" ")[2].partition(", unable")[0].partition(" after validation")[0]
            yield path, f"{rule}, but is {shown(each['input'])}."


def not_one_of(value: object, choices: Collection[str]) -> str:
    return f"cannot be {shown(value)}. {_suggestion(value if isinstance(value, str) else '', choices)}"


def shown(value: object) -> str:
    if isinstance(value, list | dict):
        return f"a {'list' if isinstance(value, list) else 'mapping'} of {len(value):,}"
    return "empty" if value is None else repr(str(value)[:80])


def _unknown_key(path: Path, model: type[BaseModel]) -> str:
    key = str(path[-1])
    here = [each.alias or name for name, each in (Selection if len(path) > 1 else model).model_fields.items()]
    if len(path) > 1 and key in model.model_fields:
        return "belongs beside select, not in it."
    if key not in here and key in Selection.model_fields and "select" in here:
        return "belongs in select."
    return f"is not a key here. {_suggestion(key, here)}"


def _suggestion(word: str, choices: Collection[str]) -> str:
    near = difflib.get_close_matches(word[:80].lower(), choices, 1)
    return f"Did you mean {near[0]}?" if near else f"Choose from: {', '.join(choices)}."
