"""The one shape of an error, and the status of each."""

import json
from collections.abc import Mapping
from typing import Literal

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from dumpline.errors import BadArgument, NodeNotFound, RunNotFound, StoreError, Unavailable, ValuesUnavailable
from dumpline.server.shapes import Shape

Code = Literal[
    "bad_request",
    "unauthorized",
    "forbidden",
    "not_found",
    "run_not_found",
    "node_not_found",
    "method_not_allowed",
    "conflict",
    "values_unavailable",
    "too_large",
    "url_too_long",
    "unsupported_media_type",
    "internal",
    "store_damaged",
    "unavailable",
]
_STATUS: dict[Code, int] = {
    "bad_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "run_not_found": 404,
    "node_not_found": 404,
    "method_not_allowed": 405,
    "conflict": 409,
    "values_unavailable": 410,
    "too_large": 413,
    "url_too_long": 414,
    "unsupported_media_type": 415,
    "internal": 500,
    "store_damaged": 500,
    "unavailable": 503,
}
_CODES: dict[type[Exception], Code] = {
    ClientDisconnect: "bad_request",
    BadArgument: "bad_request",
    RunNotFound: "run_not_found",
    NodeNotFound: "node_not_found",
    ValuesUnavailable: "values_unavailable",
    StoreError: "store_damaged",
    Unavailable: "unavailable",
}
_HEADERS = {"unauthorized": {"WWW-Authenticate": "Bearer"}, "unavailable": {"Retry-After": "5"}}
_MAX_MESSAGE = 10_000


class Error(Shape):
    code: Code
    message: str
    """For people. It can have several lines."""


class Failure(Shape):
    error: Error


class Refused(Exception):
    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


EXPECTED = (*_CODES, Refused, RequestValidationError, HTTPException)


def failure(code: Code, message: str, headers: Mapping[str, str] | None = None) -> Response:
    body = json.dumps({"error": {"code": code, "message": message[:_MAX_MESSAGE]}})
    return Response(body, _STATUS[code], {**_HEADERS.get(code, {}), **(headers or {})}, "application/json")


def error_of(error: Exception) -> Error:
    if isinstance(error, Refused):
        return Error(code=error.code, message=str(error))
    if isinstance(error, RequestValidationError):
        causes = (f"{each['loc'][min(1, len(each['loc']) - 1)]!s:.80}: {_cause(each)}." for each in error.errors()[:10])
        return Error(code="bad_request", message="\n".join(causes))
    if isinstance(error, HTTPException):
        code: Code = next((code for code, status in _STATUS.items() if status == error.status_code), "bad_request")
        return Error(code=code, message=f"{error.detail}. api/v1/openapi.json lists the routes.")
    for kind, code in _CODES.items():
        if isinstance(error, kind):
            return Error(code=code, message=str(error))
    return Error(code="internal", message="This is a bug in Dumpline. The server's log shows where it happened.")


async def answer(_: Request, error: Exception) -> Response:
    found = error_of(error)
    return failure(found.code, found.message, error.headers if isinstance(error, HTTPException) else None)


def _cause(error: Mapping[str, object]) -> object:
    return "This route has no such parameter" if error["type"] == "extra_forbidden" else error["msg"]
