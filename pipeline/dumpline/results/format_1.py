"""Reading a manifest of store format 1. Its other documents are valid as they are, and its run has one attempt."""

import json
from typing import Any

from dumpline.model.codec import decode
from dumpline.results.manifest import Manifest


def upgraded(stored: bytes) -> Manifest | None:
    """None if `stored` is no manifest of format 1."""
    try:
        document: dict[str, Any] = json.loads(stored)
        if document.get("format", 1) != 1:
            return None
        for finding in document["findings"]:
            finding["evidence"]["attempt"] = 0
        # That format's catalog has the fields of a roster too.
        attempts = (
            [{"attempt": {"id": "", "stepped": bool(document["pages"])}, "roster": document["catalog"]}]
            if document["catalog"]
            else []
        )
        return decode(Manifest, json.dumps(document | {"format": 2, "attempts": attempts}))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
