"""A bound on beginning again because another process came first."""

import random
import time

from dumpline.blobs.contract import Blobs
from dumpline.errors import Unavailable

MAX_TRIES = 100
FREE_TRIES = 5
"""After these it pauses a little, so that rivals fall out of step."""
MAX_PAUSE_SECONDS = 0.1


class Tries:
    def __init__(self, blobs: Blobs, purpose: str) -> None:
        self._url, self._purpose, self._count = blobs.url, purpose, 0

    def failed(self) -> None:
        """Raises Unavailable once it has been called too often."""
        self._count += 1
        if self._count >= MAX_TRIES:
            raise Unavailable(f"The store {self._url} is too busy: it failed {MAX_TRIES} times to {self._purpose}")
        if self._count > FREE_TRIES:
            time.sleep(random.SystemRandom().uniform(0, MAX_PAUSE_SECONDS))
