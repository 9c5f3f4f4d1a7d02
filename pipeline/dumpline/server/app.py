"""The application: its routes, and what lies around them. `python -m dumpline.server` prints its OpenAPI document."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import anyio.to_thread
from fastapi import FastAPI
from fastapi.middleware.gzip import GZipMiddleware

import dumpline
from dumpline.server import failures, interface
from dumpline.server.backend import Backend
from dumpline.server.guard import API, Guard
from dumpline.server.metrics import Metered
from dumpline.server.routes import (
    comparison,
    curves,
    events,
    graphs,
    passes,
    ranks,
    runs,
    service,
    status,
    tensors,
    values,
    watchpoints,
)
from dumpline.server.settings import Settings

THREADS = 8
"""Queries that run at once, which bounds their memory. Others wait."""

_ROUTES = (service, status, runs, events, graphs, tensors, curves, ranks, values, watchpoints, comparison, passes)
_FAILURE = {"model": failures.Failure, "description": "An error"}


def create_app(settings: Settings, static: Path = interface.FOLDER) -> FastAPI:
    """Raises Unavailable or StoreError if the store cannot be opened."""
    app, backend = bare_app(settings.prefix), Backend(settings)
    app.state.backend, app.state.feed = backend, events.Feed(backend)
    app.router.default = interface.Interface(static)
    for kind in (*failures.EXPECTED, Exception):
        app.add_exception_handler(kind, failures.answer)
    app.add_middleware(GZipMiddleware, minimum_size=16 << 10, compresslevel=1)
    app.add_middleware(Guard, settings=settings, keyholder=backend.keyholder)
    app.add_middleware(Metered, metrics=backend.metrics)
    return app


def bare_app(prefix: str = "") -> FastAPI:
    """Enough to describe the API."""
    app = _Described(
        title="Dumpline",
        summary="Which operator, on which rank, at which step first went wrong.",
        version=dumpline.__version__,
        openapi_url=f"{API}/openapi.json",
        docs_url=None,  # these two pages load their scripts from another host
        redoc_url=None,
        servers=[{"url": prefix}] if prefix else None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        lifespan=_lifespan,
    )
    for each in _ROUTES:
        app.include_router(each.router, prefix=API, responses={"default": _FAILURE})
    return app


class _Described(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}, {}]
        return document


@contextlib.asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    anyio.to_thread.current_default_thread_limiter().total_tokens = THREADS
    app.state.backend.rechecks.start()
    yield
    await anyio.to_thread.run_sync(app.state.backend.rechecks.close)
