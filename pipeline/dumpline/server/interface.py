"""What is served outside /api: the web interface's files or, in an install without them, how to get them."""

from pathlib import Path

from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

FOLDER = Path(__file__).with_name("static")
_ABSENT = """Dumpline's API is at api/v1, and api/v1/openapi.json describes it.

This install has no web interface. To add it, install Node.js with npm, and then install Dumpline again from its source.
"""


class Interface:
    def __init__(self, folder: Path) -> None:
        self._files = StaticFiles(directory=folder, html=True) if (folder / "index.html").is_file() else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._files and not scope["path"].startswith("/api/"):
            await self._files(scope, receive, send)
        elif scope["path"] == "/" and scope["method"] in ("GET", "HEAD"):
            await PlainTextResponse(_ABSENT)(scope, receive, send)
        else:
            raise HTTPException(404)
