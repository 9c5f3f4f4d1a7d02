"""When a request to S3 is sent again.

botocore has one limit for every kind of failure. A busy server answers at once and needs many attempts, and a silent
one takes a timeout for each and must get few.
"""

import random
import time
from dataclasses import dataclass, field
from typing import Any

from botocore import exceptions

BROKEN_ATTEMPTS = 3
BUSY_ATTEMPTS = 15
"""If a quarter of the answers are refusals, one request in a billion runs out of attempts."""
BUSY_SECONDS = 30
"""Ends the attempts sooner where each refusal is slow to come, as a gateway's 504 is."""
BUSY_CODES = ("SlowDown", "InternalError", "ServiceUnavailable", "RequestTimeout", "OperationAborted")
BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
LONGEST_PAUSE_SECONDS = 2.0

_NEVER_SENT = (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError, exceptions.ProxyConnectionError)


@dataclass(slots=True)
class _Failures:
    """Of one request."""

    busy: int = 0
    broken: int = 0
    may_have_run: bool = False
    since: float = field(default_factory=time.monotonic)


def pause(failures: int, first: float = 0.05) -> float:
    """Seconds to wait. They vary, so that clients that were refused together don't come back together."""
    return random.uniform(0.5, 1) * min(first * 2.0 ** min(failures - 1, 16), LONGEST_PAUSE_SECONDS)


def may_have_run(error: exceptions.ClientError) -> bool:
    """True if an earlier attempt of the refused request may have taken effect, with its reply lost."""
    return bool(error.response["ResponseMetadata"].get("MayHaveRun"))


def retry_after(
    limit: int | None, *, response: Any, caught_exception: Exception | None, request_dict: dict[str, Any], **_: object
) -> float | None:
    """Handles botocore's `needs-retry` event. `limit` is the user's number of attempts, for any kind of failure."""
    failures = request_dict["context"].setdefault("failures", _Failures())
    if response is None:
        if not isinstance(caught_exception, exceptions.ConnectionError | exceptions.HTTPClientError):
            return None
        failures.broken += 1
        failures.may_have_run |= not isinstance(caught_exception, _NEVER_SENT)
        seconds, spent = pause(failures.broken, first=0.75), failures.broken >= BROKEN_ATTEMPTS
    else:
        status, reply = response[0].status_code, response[1]
        code = reply.get("Error", {}).get("Code")
        reply.setdefault("ResponseMetadata", {})["MayHaveRun"] = failures.may_have_run
        if status not in BUSY_STATUSES and code not in BUSY_CODES:
            return None
        failures.busy += 1
        failures.may_have_run |= code != "SlowDown" and status != 429
        late = failures.busy >= BROKEN_ATTEMPTS and time.monotonic() - failures.since > BUSY_SECONDS
        seconds, spent = pause(failures.busy), late or failures.busy >= BUSY_ATTEMPTS
    if limit is not None:
        spent = failures.busy + failures.broken >= limit
    return None if spent else seconds
