"""Whether a step's records run to its end. msprobe marks no end, and writes valid JSON on the way."""

import re
from collections.abc import Sequence
from typing import Any

from dumpline.formats.msprobe.names import BACKWARD, FORWARD, parse_name
from dumpline.graph.checks import quote

FLUSH_RECORDS = 1_000
"""msprobe writes its files at multiples of this count, besides when it is stopped."""

_RECORD = re.compile(rb'\n  "([^"\n]*)"')


def listed_names(dump: bytes) -> list[bytes]:
    """The records' names, found without parsing by msprobe's indentation. Empty for a file laid out otherwise."""
    return _RECORD.findall(dump)


def why_unfinished(records: dict[str, Any]) -> str:
    """What a step's own records show of being cut off, if anything."""
    has_outputs = any(isinstance(record, dict) and "output" in record for record in records.values())
    for name in reversed(records) if has_outputs else ():
        # Activation checkpointing breaks off a recomputed call on purpose, and the backward pass goes on.
        if parse_name(name).direction != FORWARD:
            break
        record = records[name]
        begun = isinstance(record, dict) and "input_args" in record and "output" not in record
        if begun and "Distributed." not in name:  # an asynchronous one has its output only once it is waited for
            return f"has a call, {quote(name)}, that began and did not end, as when it raises an error"
    if len(records) % FLUSH_RECORDS == 0:
        first = next((name for name, record in records.items() if _needs_gradient(record)), None)
        if first and not any(each.direction == BACKWARD and each.forward == first for each in map(parse_name, records)):
            return f"ends after {len(records):,} records, where msprobe saves on the way, before the backward pass did"
    return ""


def _needs_gradient(record: Any) -> bool:
    outputs = record.get("output") if isinstance(record, dict) and "input_args" in record else None
    return isinstance(outputs, list) and any(isinstance(each, dict) and each.get("requires_grad") for each in outputs)


def stops_early(names: Sequence[str], longer: Sequence[str], same_step: bool) -> bool:
    """Whether `names` break off in the middle of what another rank or step went on to do.

    Fewer micro-batches, no logging, or a step that only evaluates are no such break.
    """
    if not 0 < len(names) < len(longer) or names != longer[: len(names)]:
        return False
    begun, rest = set(names), [parse_name(each) for each in longer[len(names) :]]
    if len(names) % FLUSH_RECORDS == 0:
        return True
    if not any(each.direction == BACKWARD and each.forward in begun for each in rest):
        return False
    in_backward = any(parse_name(each).direction == BACKWARD for each in names)
    in_model = any(each.path is not None and each.direction == FORWARD and not each.number for each in rest)
    return same_step or in_backward or in_model
