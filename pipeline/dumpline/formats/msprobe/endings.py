"""Whether a step's records run to its end. msprobe marks no end, and writes valid JSON on the way."""

import re
from collections.abc import Sequence

from dumpline.formats.msprobe.names import BACKWARD, FORWARD, parse_name

FLUSH_RECORDS = 1_000
"""msprobe writes its files at multiples of this count, besides when it is stopped."""

_RECORD = re.compile(rb'\n  "([^"\n]*)"')


def listed_names(dump: bytes) -> list[bytes]:
    """The records' names, found without parsing by msprobe's indentation. Empty for a file laid out otherwise."""
    return _RECORD.findall(dump)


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
