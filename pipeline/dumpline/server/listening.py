"""Serving the application on a socket."""

import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from dumpline.errors import BadArgument
from dumpline.server.app import create_app
from dumpline.server.guard import MAX_URL_BYTES
from dumpline.server.settings import Settings

GRACE_SECONDS = 10


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI) -> None:
        config = uvicorn.Config(
            app,
            http="h11",
            ws="none",
            h11_max_incomplete_event_size=4 * MAX_URL_BYTES,
            log_level="warning",
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than a proxy's, or it would now and then reuse a connection as it closes
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        super().__init__(config)
        self._backend = app.state.backend

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._backend.stopping = True
        await super().shutdown(sockets)


def serve(settings: Settings, host: str, port: int, ready: Callable[[str], None]) -> None:
    """Until SIGINT or SIGTERM. `ready` is given the URL once connections are taken."""
    settings.require_fit_for(host)
    server = Server(create_app(settings))
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise BadArgument(f"Cannot listen on {host}, port {port}: {cause}. Give another --host or --port.") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
        ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}{settings.prefix}/")
        server.run([listener])
