"""A `dump.json`'s records, flattened to a row per tensor."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from dumpline.formats.msprobe.names import BACKWARD, FORWARD, parse_name
from dumpline.formats.payload import MAX_DIMENSIONS
from dumpline.graph.checks import Problems, quote

PARAMETER = "Parameter"
UNKNOWN_TYPE = "unknown"

_SPELLINGS = {"hifloat8tensor": "hifloat8", "none": UNKNOWN_TYPE}


class Type(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    size: int


Entry = tuple[str, str, str, int, int, str | None, Type, dict[str, Any]]
"""A tensor's node, op_type, side, slot, occurrence, details and type, and msprobe's description of it."""


@dataclass(slots=True)
class Rows:
    """A module's parameters come just before its call's inputs."""

    entries: list[Entry] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)


def flatten(records: Mapping[str, Any]) -> Rows:
    rows, reads = Rows(), dict[str, int]()
    for name, record in records.items():
        start = len(rows.entries)
        try:
            _record(name, record, rows, reads)
        except (TypeError, ValueError, KeyError, AttributeError):
            del rows.entries[start:]
            rows.problems.add(f"has a record, {quote(name)}, that is not of the form that msprobe writes")
    return rows


def file_of(entry: Entry) -> str | None:
    """The name of the file with the tensor's values, if they were saved."""
    name = entry[-1].get("data_name")
    return name if isinstance(name, str) and name.endswith((".pt", ".npy")) else None


def _record(node: str, record: dict[str, Any], rows: Rows, reads: dict[str, int]) -> None:
    op_type, direction, _, path, _ = parse_name(node)
    entries = rows.entries
    prefix = f"{path}." if path else ""
    if direction not in (FORWARD, BACKWARD):
        for slot, name in enumerate(sorted(record)):  # they are listed in the order of arrival
            for _, each in _leaves(record[name], ""):
                if each is not None and "shape" in each:
                    details = _details("parameter", prefix + name)
                    entries.append((node, op_type, "output", slot, 0, details, _type(each), each))
        return
    if parameters := record.get("parameters"):
        for name, each in parameters.items():
            if each is not None:
                turn = reads[prefix + name] = reads.get(prefix + name, -1) + 1
                entries.append((prefix + name, PARAMETER, "input", 0, turn, None, _type(each), each))
    scalars: list[tuple[int | str, float]] = []
    positional = record.get("input_args", record.get("input"))  # a static graph's backward records have the first
    _side(node, op_type, "input", positional, record.get("input_kwargs"), entries, scalars)
    first = len(entries)
    _side(node, op_type, "output", record.get("output"), None, entries, [])
    if scalars and first < len(entries) and entries[first][5] is None:
        entries[first] = (*entries[first][:5], _scalars(tuple(scalars)), *entries[first][6:])
    if positional is None and "output" not in record:
        raise ValueError


def _side(
    node: str,
    op_type: str,
    side: str,
    positional: list[Any] | None,
    named: dict[str, Any] | None,
    entries: list[Entry],
    scalars: list[tuple[int | str, float]],
) -> None:
    """Each argument takes a slot, and one that holds several tensors takes a slot for each."""
    slot = 0
    arguments: Iterable[tuple[int | str, Any]] = enumerate(positional or ())
    for label, value in chain(arguments, named.items()) if named else arguments:
        if type(value) is dict and type(value.get("type")) is str:
            if "shape" in value:
                details = None if label == slot else _details("argument", str(label))
                entries.append((node, op_type, side, slot, 0, details, _type(value), value))
            elif type(number := value.get("value")) is float or type(number) is int:
                scalars.append((label, number))
        elif value:
            held = [(place, each) for place, each in _leaves(value, str(label)) if each and "shape" in each]
            for offset, (place, each) in enumerate(held):
                entries.append((node, op_type, side, slot + offset, 0, _details("argument", place), _type(each), each))
            slot += max(0, len(held) - 1)
        slot += 1


def _leaves(value: Any, place: str) -> list[tuple[str, dict[str, Any] | None]]:
    """The parser has bounded the depth."""
    if type(value) is list:
        return [leaf for at, each in enumerate(value) for leaf in _leaves(each, f"{place}.{at}")]
    if type(value) is not dict:
        return [(place, None)]
    if type(value.get("type")) is str:
        return [(place, value)]
    return [leaf for name, each in value.items() for leaf in _leaves(each, f"{place}.{name}")]


def _type(tensor: dict[str, Any]) -> Type:
    return _checked_type(tensor["dtype"], *tensor["shape"])


@lru_cache(maxsize=4096)
def _checked_type(dtype: str, *shape: int) -> Type:
    if len(shape) > MAX_DIMENSIONS or not all(type(size) is int and 0 <= size < 1 << 62 for size in shape):
        raise ValueError
    if (size := math.prod(shape)) >= 1 << 63:
        raise ValueError
    name = dtype.rpartition(".")[2].lower()
    return Type(_SPELLINGS.get(name, name), shape, size)


@lru_cache(maxsize=1 << 14)
def _details(what: str, name: str) -> str:
    return json.dumps({what: name})


@lru_cache(maxsize=4096)
def _scalars(scalars: tuple[tuple[int | str, float], ...]) -> str:
    strict = {label: each if -math.inf < each < math.inf else json.dumps(each) for label, each in scalars}
    return json.dumps({"scalars": strict})
