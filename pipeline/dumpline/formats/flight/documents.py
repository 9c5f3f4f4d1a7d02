"""A dump's file, as a pickle or as JSON."""

import json
import pickle
import re
from typing import Any

from dumpline.errors import BadFile
from dumpline.formats.failures import KILLED
from dumpline.formats.flight.pickles import MAX_CONTAINERS, TOO_MANY, plain_values

MAX_BYTES = 64 << 20
"""PyTorch keeps 2,000 calls unless told otherwise, which take about 1 MB."""
HEAD_BYTES = 1 << 14

_FIRST_KEY = re.compile(
    rb'(?:\x80.{2,20}?|[\xef\xbb\xbf\xff\xfe]*\s*\{\s*")'
    rb"(?:version|entries|pg_config|pg_status|comm_lib_version|nccl_version|nccl_comm_state)",
    re.DOTALL,
)
_OWN_KEY = re.compile(rb"pg_config|profiling_name|comm_lib_version")


def looks_like_dump(head: bytes) -> bool:
    """The profiler's traces have a `pg_config` too, but begin with another key."""
    text = head.replace(b"\0", b"")  # of UTF-16, and of a pickle's lengths
    return bool(_FIRST_KEY.match(text) and _OWN_KEY.search(text))


def document_of(data: bytes) -> dict[str, Any]:
    """Raises BadFile."""
    if not data:
        raise BadFile(f"is empty. {KILLED}")
    document = plain_values(data) if data.startswith(pickle.PROTO) else _json(data)
    if not isinstance(document, dict) or not document.keys() & {"entries", "pg_config"}:
        raise BadFile("is not a flight recorder dump: it has no entries and no pg_config")
    return document


def _json(data: bytes) -> Any:
    if data.count(b"[") + data.count(b"{") > MAX_CONTAINERS:
        raise BadFile(TOO_MANY)
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        if looks_like_dump(data[:HEAD_BYTES]) and not data.rstrip(b"\0\r\n\t ").endswith(b"}"):
            raise BadFile(f"is cut short. {KILLED}") from None
        raise BadFile(f"is neither a pickle nor valid JSON: {error}") from None
