"""The task `nan_check`, which gives no statistics. It notes for each call whether the device's overflow flag was up."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dumpline.graph.checks import quote
from dumpline.model.tensors import Caveat, Overflows
from dumpline.model.verdict import Problem

_FLAG, _UNREAD_FLAG = "is_nan", "is_nan_index"
_ONLY_FLAGS = (
    "The task nan_check records only the device's overflow flag for each call, so no values were checked. "
    "Dump with the task statistics to see them"
)


class Flags(NamedTuple):
    raised: tuple[str, ...]
    unread: tuple[str, ...]
    """The calls for which msprobe failed to read the flag."""


def flags_in(records: Mapping[str, Any]) -> Flags | None:
    """None for a dump of another task."""
    flags = {
        name: record.get(_FLAG)
        for name, record in records.items()
        if isinstance(record, dict) and (_FLAG in record or _UNREAD_FLAG in record)
    }
    unread = tuple(name for name, flag in flags.items() if not isinstance(flag, int))
    raised = tuple(name for name, flag in flags.items() if isinstance(flag, int) and flag)
    return Flags(raised, unread) if flags else None


def told(flags: Flags, path: str) -> Iterator[Overflows | Caveat | Problem]:
    yield Overflows(flags.raised, in_place_of_values=True)
    yield Caveat(_ONLY_FLAGS)
    if flags.unread:
        yield Problem(path, f"lacks the flag {_FLAG} for {len(flags.unread):,} calls, such as {quote(flags.unread[0])}")
