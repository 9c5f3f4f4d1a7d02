"""A `dump.json` as the columns of a segment."""

import contextlib
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dumpline.errors import BadFile
from dumpline.formats.failures import KILLED
from dumpline.formats.msprobe.documents import records_in
from dumpline.formats.msprobe.endings import why_unfinished
from dumpline.formats.msprobe.flags import Flags, flags_in
from dumpline.formats.msprobe.names import FORWARD, parse_name, unwrapped
from dumpline.formats.msprobe.nesting import structural_keys
from dumpline.formats.msprobe.records import PARAMETER, Entry, file_of, flatten
from dumpline.formats.msprobe.reported import (
    can_be_non_finite,
    cells_of,
    checksums_of,
    reported_columns,
    scalars_of,
    with_scalars,
)
from dumpline.formats.msprobe.skeleton import Skeleton, take_apart
from dumpline.graph.dataflow import Dataflow

_WITH_WEIGHTS = re.compile(r"\w*Functional\.(?:linear|dense|embedding|conv\w+|(?:layer|group|batch|rms)_norm)")


@dataclass(frozen=True, slots=True)
class Table:
    """A row per tensor."""

    described: dict[str, pa.Array]
    cells: dict[str, pa.Array]
    floats: NDArray[np.bool_]
    files: dict[int, str]
    """For the rows whose values were saved."""
    problems: list[str]
    scalars: dict[int, float]
    """The values of the rows that have one in place of a checksum."""
    flags: Flags | None

    def __len__(self) -> int:
        return len(self.floats)

    def columns(self) -> dict[str, pa.Array]:
        return self.described | reported_columns(with_scalars(self.cells, self.scalars), self.floats)


def read_table(data: bytes, flow: Dataflow | None) -> Table:
    """Raises BadFile."""
    if apart := take_apart(data):
        with contextlib.suppress(BadFile, pa.ArrowException):  # the file itself is then parsed, and shows what is wrong
            shared = _numbered_table(apart[0], flow)
            places = {name: each.cast(pa.int64()) for name, each in shared.cells.items()}
            return replace(shared, cells={name: apart[1].take(each) for name, each in places.items()})
    return _table(records_in(data), flow)


@lru_cache(maxsize=4)
def _numbered_table(skeleton: Skeleton, flow: Dataflow | None) -> Table:
    return _table(records_in(skeleton.numbered()), flow)


def _table(records: dict[str, Any], flow: Dataflow | None) -> Table:
    rows = flatten(records)
    if reason := why_unfinished(records):
        rows.problems.add(f"{reason}. {KILLED}")
    entries = rows.entries
    keys, roles = _keys_and_roles(entries, _calls_of(flow))
    texts: dict[str, list[Any]] = {
        name: [each[at] for each in entries] for name, at in (("node", 0), ("op_type", 1), ("side", 2))
    }
    texts |= {"key": keys, "role": roles, "details": [each[5] for each in entries]}
    described = {name: pa.array(each, pa.string()) for name, each in texts.items()}
    for name, at in (("slot", 3), ("occurrence", 4)):
        described[name] = pa.array([each[at] for each in entries], pa.int32())
    for at, (name, kind) in enumerate((("dtype", pa.string()), ("shape", pa.list_(pa.int64())), ("count", pa.int64()))):
        described[name] = pa.array([each[6][at] for each in entries], kind)
    described["fingerprint"] = checksums_of(entries)
    files = {at: file for at, each in enumerate(entries) if "data_name" in each[-1] and (file := file_of(each))}
    floats, problems = can_be_non_finite(entries), rows.problems.listed()
    return Table(described, cells_of(entries), floats, files, problems, scalars_of(entries), flags_in(records))


class _Calls(dict[str, tuple[str, str]]):
    """Each node's structural key and role, by its name."""

    def __init__(self, flow: Dataflow | None) -> None:
        self._roles = dict(zip(flow.graph.names, flow.roles, strict=True)) if flow else {}
        attributes = ((name, flow.graph.attributes_of(at)) for at, name in enumerate(self._roles)) if flow else ()
        self._keys = structural_keys({name: each["parent"] for name, each in attributes if "parent" in each})

    def __missing__(self, node: str) -> tuple[str, str]:
        name = parse_name(node)
        key = self._keys.get(name.forward)
        if name.direction == FORWARD:
            self[node] = key or unwrapped(node), self._roles.get(node, "activation")
        else:
            self[node] = f"{key}.{name.direction}" if key else unwrapped(node), "gradient"
        return self[node]


_calls_of = lru_cache(maxsize=8)(_Calls)


def _keys_and_roles(entries: list[Entry], calls: _Calls) -> tuple[list[str], list[str]]:
    """Where no module lists its parameters, the weights are known by the functions that take them."""
    found = [(unwrapped(each[0]), "weight") if each[1] == PARAMETER else calls[each[0]] for each in entries]
    keys, roles = [key for key, _ in found], [role for _, role in found]
    has_parameters = any(each[1] == PARAMETER for each in entries)
    for at, (_, op_type, side, slot, *_, tensor) in enumerate(() if has_parameters else entries):
        if slot and side == "input" and tensor.get("requires_grad", True) and _WITH_WEIGHTS.fullmatch(op_type):
            roles[at] = "weight"
    return keys, roles
