"""The runs that are under way, and the workers and queues."""

from typing import Annotated

from fastapi import Query

from dumpline.api import cluster
from dumpline.model import verdict
from dumpline.server.answering import Router
from dumpline.server.backend import Served
from dumpline.server.routes.runs import Run, all_described
from dumpline.server.shapes import Page, Paged, Shape

router = Router()


class Worker(Shape):
    name: str
    concurrency: int
    store: str
    source_roots: list[str]
    version: str


class DeadLetter(Shape):
    job: str
    cause: str


class Jobs(Shape):
    run: str | None
    """Null if the store has no such run."""
    id: str
    waiting: int
    running: int
    done: int
    lag_seconds: float
    stranded: bool
    """Whether the store shows unfinished work for which the broker has no job."""
    dead_letters: list[DeadLetter]
    status: verdict.Status | None
    """That of its verdict. Like the two counts, it is null if the store has no such run."""
    faults: int | None
    warnings: int | None


class Queues(Shape):
    broker: str
    queue_depth: int
    workers: list[Worker]
    runs: list[Jobs]
    warnings: list[str]


class Status(Shape):
    store: str
    active: Page[Run]
    """The runs that are unfinished or busy."""
    queues: Queues | None
    """Null if the server has no broker."""


@router.answers("/status", Status)
def status(backend: Served, query: Annotated[Paged, Query()]) -> object:
    """The runs that are under way and, if the server has a broker, its workers and queues."""
    active = [each for each in all_described(backend, backend.store.names()) if each.progress.busy or not each.finished]
    settings = backend.settings
    queues = cluster.status(broker=settings.broker, store=settings.store) if settings.broker else None
    return {"store": backend.store.blobs.url, "active": query.cut(active), "queues": queues}
