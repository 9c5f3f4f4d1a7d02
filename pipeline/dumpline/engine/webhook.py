"""Telling a webhook of each fault, from a thread of its own so that no job waits for it."""

import base64
import contextlib
import logging
import os
import threading
import time
from dataclasses import asdict
from urllib.parse import unquote, urlsplit

from dumpline.blobs.contract import Blobs
from dumpline.errors import BadArgument, DumplineError
from dumpline.model.codec import digest
from dumpline.model.verdict import Finding
from dumpline.results.layout import Keys
from dumpline.results.snapshot import Snapshot

VARIABLE = "DUMPLINE_WEBHOOK"
TIMEOUT_SECONDS = 10.0
WAITS = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128)
"""Seconds before each further attempt."""

_log = logging.getLogger("dumpline")


class Webhook:
    """The store has a mark for each finding that was delivered. One without is sent again after the next diagnosis."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise BadArgument(f"{VARIABLE} must be an http:// or https:// URL.") from None
        login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode()
        self._headers = {} if login == b":" else {"Authorization": f"Basic {base64.b64encode(login).decode()}"}
        self._url, self._host = url, parts.hostname  # the rest of the URL may be a secret
        self._threads: dict[str, threading.Thread] = {}
        self._asked: set[str] = set()
        self._lock = threading.Lock()

    def tell(self, blobs: Blobs, keys: Keys) -> None:
        """Returns at once."""
        with self._lock:
            self._asked.add(keys.run)
            if keys.run not in self._threads:
                self._threads[keys.run] = threading.Thread(target=self._deliver, args=(blobs, keys), daemon=True)
                self._threads[keys.run].start()

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for thread in list(self._threads.values()):
            thread.join(max(0.0, deadline - time.monotonic()))
        if self._threads:
            _log.warning("The webhook at %s has not taken every fault yet. The same command tries again", self._host)

    def _deliver(self, blobs: Blobs, keys: Keys) -> None:
        while self._take(keys.run):
            with contextlib.suppress(DumplineError):  # the pipeline reports what is wrong with the store
                for name, document in _untold(blobs, keys).items():
                    if (taken := self._post(name, document)) is None:
                        break
                    if taken:
                        blobs.put(f"{keys.told}{name}", b"")

    def _take(self, run: str) -> bool:
        """Whether the run was diagnosed again since its thread last looked. If not, that thread must end."""
        with self._lock:
            if run in self._asked:
                self._asked.remove(run)
                return True
            del self._threads[run]
            return False

    def _post(self, name: str, document: dict[str, object]) -> bool | None:
        """Whether it was taken or refused. None if the webhook is down, so that no other is worth sending."""
        import urllib3  # slow to import

        taken = None
        for wait in (0, *WAITS):
            time.sleep(wait)
            try:
                answer = urllib3.request(
                    "POST",
                    self._url,
                    json=document,
                    headers=self._headers | {"Idempotency-Key": name},
                    timeout=TIMEOUT_SECONDS,
                    retries=False,
                    preload_content=False,
                )
            except urllib3.exceptions.HTTPError as error:
                cause = type(error).__name__
                continue
            answer.close()
            if answer.status < 300:
                return True
            cause = f"status {answer.status}"
            if answer.status < 500 and answer.status not in (408, 429):
                taken = False
                break
        _log.warning("The webhook at %s was not told of a fault: %s", self._host, cause)
        return taken


def configured_webhook() -> Webhook | None:
    url = os.environ.get(VARIABLE, "").strip()
    return Webhook(url) if url else None


def _untold(blobs: Blobs, keys: Keys) -> dict[str, dict[str, object]]:
    manifest = Snapshot(blobs, keys).manifest
    faults = {finding_id(keys.run, each): each for each in manifest.findings if each.severity == "fault"}
    told = {key.removeprefix(keys.told) for key in blobs.keys(keys.told)} if faults else set()
    untold = {name: each for name, each in faults.items() if name not in told}
    return {name: {"id": name, "run": manifest.name, "finding": asdict(each)} for name, each in untold.items()}


def finding_id(run: str, finding: Finding) -> str:
    """It stays the same while the finding's evidence grows."""
    return digest(run, finding.kind, finding.rank, finding.step, finding.node, finding.evidence.get("watchpoint", ""))
