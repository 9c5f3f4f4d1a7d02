"""What a server keeps between requests, and how a route gets at it."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from fastapi import Depends, Path, Request

from dumpline.api.rechecking import Rechecks
from dumpline.api.run import Run
from dumpline.api.stores import open_store
from dumpline.results.layout import Keys
from dumpline.results.snapshot import Snapshot, consistently
from dumpline.results.store import MAX_NAME_BYTES
from dumpline.server.metrics import Metrics
from dumpline.server.sessions import Keyholder
from dumpline.server.settings import Settings

T = TypeVar("T")


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = open_store(settings.store)
        self.keyholder = Keyholder(settings.token) if settings.token else None
        self.rechecks = Rechecks(self.store, settings.store, settings.broker)
        self.metrics = Metrics()
        self.stopping = False
        """Set when the server begins to shut down, which ends the streams."""

    def run(self, name: str, attempt: int | None) -> Run:
        return Run(self.store, self.store.find(name), attempt)

    def read(self, name: str, attempt: int | None, read: Callable[[Snapshot], T]) -> T:
        keys = Keys(self.store.find(name).id)
        return consistently(self.store.blobs, keys, lambda whole: read(whole.of_attempt(attempt)))


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


Served = Annotated[Backend, Depends(_backend)]
RunName = Annotated[str, Path(max_length=MAX_NAME_BYTES)]
