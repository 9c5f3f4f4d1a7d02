"""What every request passes first: the path prefix, the Host header, the token, and where a change comes from."""

import ipaddress
import re

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dumpline.server.failures import failure
from dumpline.server.sessions import Keyholder
from dumpline.server.settings import Settings

API = "/api/v1"
HEALTH = f"{API}/health"
MAX_URL_BYTES = 32 << 10

_HOST = re.compile(r"(?:\[([0-9a-fA-F:]+)\]|([^:]+))(?::\d*)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "worker-src 'self' blob:; object-src 'none'; base-uri 'self'; form-action 'self'; frame-ancestors 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings, keyholder: Keyholder | None) -> None:
        self._app, self._settings, self._keyholder, self._prefix = app, settings, keyholder, settings.prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if f"{scope['path']}/".startswith(f"{self._prefix}/"):
            scope["path"] = scope["path"].removeprefix(self._prefix)
        caching = "no-store" if scope["path"].startswith(API) else "no-cache"

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": caching})
            await send(message)

        await (self._stopped(Request(scope)) or self._app)(scope, receive, send_guarded)
        return None

    def _stopped(self, request: Request) -> Response | None:
        path, keyholder = request.scope["path"], self._keyholder
        if len(path) + len(request.scope["query_string"]) > MAX_URL_BYTES:
            return failure("url_too_long", f"The URL is longer than the limit of {MAX_URL_BYTES:,} bytes.")
        host = _HOST.fullmatch(request.headers.get("host", ""))
        name = (host[1] or host[2]) if host else None
        if not name or not (self._settings.answers_to(name) or (path == HEALTH and _is_address(name))):
            advice = "Use localhost, or add the name to DUMPLINE_ALLOWED_HOSTS where the server starts."
            return failure("forbidden", f"The server doesn't answer to the name in the Host header. {advice}")
        private = path.startswith(API) and path != HEALTH
        if private and keyholder and not (keyholder.has_token(request) or keyholder.has_session(request)):
            return failure("unauthorized", "Send the server's token in the header Authorization: Bearer TOKEN.")
        if request.method not in ("GET", "HEAD") and _is_foreign(request):
            return failure("forbidden", "A page of another site cannot change anything here.")
        return None if path else RedirectResponse(f"{self._prefix}/")


def _is_address(host: str) -> bool:
    """A probe calls the server by its address, which no list can foresee. Another site can only point a name at it."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _is_foreign(request: Request) -> bool:
    """Browsers set these headers themselves, the first only over HTTPS and on loopback. Other clients send neither."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] != "same-origin"
    ours = {headers.get(name, "").lower() for name in ("host", "x-forwarded-host")} - {""}
    return "origin" in headers and headers["origin"].lower().partition("://")[2] not in ours
