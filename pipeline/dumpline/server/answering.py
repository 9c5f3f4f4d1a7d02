"""From what a route returns to its JSON."""

import functools
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Response

from dumpline.server.shapes import Shape

Handler = Callable[..., object]


class Router(APIRouter):
    def answers(
        self, path: str, shape: type[Shape], method: str = "GET", status: int = 200, **more: Any
    ) -> Callable[[Handler], Handler]:
        """A route that returns the shape, or anything with its fields.

        FastAPI would write some non-finite numbers as null, and would do the writing on the event loop.
        """

        def add(handler: Handler) -> Handler:
            @functools.wraps(handler)
            def answer(**arguments: object) -> Response:
                body = shape.model_validate(handler(**arguments)).model_dump_json()
                return Response(body, status, media_type="application/json")

            self.add_api_route(path, answer, response_model=shape, status_code=status, methods=[method], **more)
            return handler

        return add
