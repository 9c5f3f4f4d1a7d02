"""Posting one document to the webhook."""

import base64
import contextlib
import os
import socket
import threading
from urllib.parse import unquote, urlsplit

from dumpline.errors import BadArgument, DumplineError, Unavailable
from dumpline.model.codec import digest
from dumpline.model.verdict import Finding

VARIABLE = "DUMPLINE_WEBHOOK"
TIMEOUT_SECONDS = 10.0
"""To connect, and then again for the whole answer."""


class Refused(DumplineError):
    """The receiver will not take a document, however often it is sent."""


class Webhook:
    def __init__(self, url: str) -> None:
        from urllib3.util import parse_url  # slow to import

        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
            self._target = parse_url(url).request_uri
        except ValueError:
            raise BadArgument(f"{VARIABLE} must be an http:// or https:// URL.") from None
        self._headers = {"Content-Type": "application/json"}
        if (login := f"{unquote(parts.username or '')}:{unquote(parts.password or '')}") != ":":
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        self._tls = parts.scheme == "https"
        self._port = parts.port or (443 if self._tls else 80)
        self.host = parts.hostname
        """The only part of the URL that messages show, since the rest may be a secret."""

    def post(self, key: str, body: bytes) -> None:
        """Raises Unavailable if another attempt may succeed, and Refused if none will."""
        status = self._exchange(self._headers | {"Idempotency-Key": key}, body)
        if status >= 300:
            kind = Unavailable if status >= 500 or status in (408, 429) else Refused
            raise kind(f"The webhook at {self.host} answered with status {status}")

    def _exchange(self, headers: dict[str, str], body: bytes) -> int:
        from urllib3.connection import HTTPConnection, HTTPException, HTTPSConnection
        from urllib3.exceptions import HTTPError

        connection = (HTTPSConnection if self._tls else HTTPConnection)(self.host, self._port, timeout=TIMEOUT_SECONDS)
        try:
            with contextlib.closing(connection):
                connection.connect()
                # A socket's timeout begins again with each byte, so a receiver that trickles would never meet it.
                deadline = threading.Timer(TIMEOUT_SECONDS, _hang_up, [connection.sock])
                deadline.daemon = True
                deadline.start()
                try:
                    connection.request("POST", self._target, body, headers, preload_content=False)
                    with connection.getresponse() as answer:
                        return answer.status
                finally:
                    deadline.cancel()
        except (OSError, ValueError, HTTPException, HTTPError) as error:  # only the type: the text may quote the URL
            raise Unavailable(f"The webhook at {self.host} gave no answer ({type(error).__name__})") from None


def configured_webhook() -> Webhook | None:
    url = os.environ.get(VARIABLE, "").strip()
    return Webhook(url) if url else None


def finding_id(run: str, finding: Finding) -> str:
    """It stays the same while the finding's evidence grows."""
    return digest(run, finding.kind, finding.rank, finding.step, finding.node, finding.evidence.get("watchpoint", ""))


def _hang_up(connected: socket.socket) -> None:
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connected, socket.SHUT_RDWR)  # below TLS, whose state belongs to the reading thread
