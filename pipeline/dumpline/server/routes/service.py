"""The server itself: health, metrics, and signing in and out."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

import dumpline
from dumpline.server.backend import Served
from dumpline.server.failures import Refused
from dumpline.server.sessions import SESSION_SECONDS
from dumpline.server.shapes import Shape

router = APIRouter()


class Health(Shape):
    status: Literal["ok"] = "ok"
    version: str = dumpline.__version__


@router.get("/health", openapi_extra={"security": []})
async def health() -> Health:
    """Whether the server is alive. It needs no token, and doesn't touch the store."""
    return Health()


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(backend: Served) -> Response:
    """For Prometheus."""
    return PlainTextResponse(generate_latest(backend.metrics.registry), media_type="text/plain; version=0.0.4")


class Session(Shape):
    signed_in: bool
    """Whether the request came with a cookie that stands for the token."""


@router.get("/session")
async def session(backend: Served, request: Request) -> Session:
    return Session(signed_in=bool(backend.keyholder and backend.keyholder.has_session(request)))


@router.delete("/session", status_code=204)
async def sign_out(backend: Served, response: Response) -> None:
    """Has the browser drop its cookie."""
    if backend.keyholder:
        response.set_cookie(backend.keyholder.cookie, max_age=0, path=None, httponly=True, samesite="strict")


@router.post("/session", status_code=204)
async def sign_in(backend: Served, request: Request, response: Response) -> None:
    """Gives a browser that sends the token a cookie, which then stands for it."""
    if keyholder := backend.keyholder:
        if not keyholder.has_token(request):
            raise Refused("unauthorized", "Send the server's token in the header Authorization: Bearer TOKEN.")
        secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
        # With no path, a browser keeps it for the folder of the URL that it asked for, whatever a proxy adds to that.
        response.set_cookie(
            keyholder.cookie,
            keyholder.session(),
            SESSION_SECONDS,
            path=None,
            secure=secure,
            httponly=True,
            samesite="strict",
        )
