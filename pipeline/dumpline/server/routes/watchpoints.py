"""A run's watchpoints, changes to them, and their hits."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import Depends, Query, Request

from dumpline.errors import BadArgument
from dumpline.model.tensors import Role
from dumpline.model.verdict import Severity
from dumpline.query.hits import State, version_of
from dumpline.results.checks import Watched
from dumpline.server.answering import Router
from dumpline.server.backend import RunName, Served
from dumpline.server.failures import Refused
from dumpline.server.rows import Placed, Side
from dumpline.server.shapes import Asked, Float, OfAttempt, Page, Paged, Rank, Shape, Step, Text
from dumpline.submit.watchpoints import Recommended, Watchlist
from dumpline.watchpoints.document import MAX_BYTES
from dumpline.watchpoints.loading import parse_file
from dumpline.watchpoints.schema import json_schema
from dumpline.watchpoints.storing import to_watchlist

_ENTRY = {"type": "object", "required": ["condition"], "properties": {"condition": {"type": "string"}}}
_IGNORE = {"type": "object", "required": ["kind"], "properties": {"kind": {"type": "string"}}}
_FILE = {
    "type": "object",
    "description": "As a watchpoint file. /watchpoint-schema describes every key.",
    "properties": {
        "recommended": {"type": "boolean"},
        "watchpoints": {"type": "array", "items": _ENTRY | {"additionalProperties": True}},
        "ignore": {"type": "array", "items": _IGNORE | {"additionalProperties": True}},
    },
    "examples": [{"watchpoints": [{"name": "large", "condition": "tensor_too_large", "max_gt": 1000}]}],
}

router = Router()


class Watchpoint(Shape):
    """The counts are of tensors at one rank and step."""

    name: str
    condition: str
    severity: Severity
    selected: int
    hits: int
    unchecked: int
    definition: dict[str, Any]
    """As in a watchpoint file."""
    state: State
    """The counts are zero while it is queued, and grow while it is checking. It is incomplete if a check failed."""
    version: str
    """It changes when the definition does."""


class Accepted(Shape):
    """The run is busy until the change has been checked."""

    names: list[str]
    changed: list[str]
    """Those that were added, replaced or removed. The others stay as they were, with their hits."""


class Repeated(Shape):
    watchpoint: str
    condition: str
    severity: Severity
    rank: int
    previous_step: int | None
    """What a change was measured from."""
    last_step: int | None = None
    """Null unless grouped."""
    count: int | None = None
    """Null unless grouped."""
    step_count: int | None = None
    """How many of the steps from `step` to `last_step` have it. Null unless grouped."""


class Hit(Repeated, Placed):
    parameter: str | None
    threshold: Float | None
    actual: Float | None


class Unchecked(Repeated):
    """One with no node stands for all that the watchpoint selects in a rank's step."""

    step: int
    order: int | None
    graph: str | None
    node: str | None
    op_type: str | None
    side: Side | None
    slot: int | None
    occurrence: int | None
    role: Role | None
    code: int
    reason: str


class WatchpointsQuery(Paged, OfAttempt):
    pass


class HitsQuery(Paged, OfAttempt):
    watchpoint: Text | None = None
    match: Text | None = None
    """Any part of the node's name, in any letter case, with * and ? as wildcards."""
    rank: Rank | None = None
    step: Step | None = None
    group: bool = False
    """Gives a repeated row once."""


class SavingQuery(Asked):
    replace: bool = True
    """If false, a name that the run already has is a conflict."""
    version: Text | None = None
    """For a body of one watchpoint. It is a conflict unless the run's own of that name still has this version."""

    def require_no_conflict(self, wanted: Sequence[Watched], saved: dict[str, Watched]) -> None:
        if self.version is not None and len(wanted) != 1:
            raise BadArgument(f"A version is of one watchpoint, and the body has {len(wanted):,}. Send them singly.")
        for each in wanted:
            own = saved.get(each.name)
            if own and not self.replace and not isinstance(each, Recommended):
                raise Refused("conflict", f"The run has a watchpoint named {each.name!r} already. Choose another name.")
            if self.version is not None and not (own and version_of(own) == self.version):
                what = "changed" if own else "removed"
                raise Refused("conflict", f"The watchpoint {each.name!r} has been {what} meanwhile. Read it again.")


class RemovalQuery(Asked):
    name: Text


async def _json_body(request: Request) -> bytes:
    # No page of another site can send this type without the server's leave, which it never gives.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refused("unsupported_media_type", "Send JSON, with the header Content-Type: application/json.")
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_BYTES:
            raise Refused("too_large", f"The body is larger than the limit of {MAX_BYTES:,} bytes.")
    return bytes(body)


@router.get("/watchpoint-schema")
def watchpoint_schema() -> dict[str, Any]:
    """The JSON Schema of a watchpoint file, with every condition and its parameters."""
    return json_schema()


@router.answers("/runs/{run}/watchpoints", Page[Watchpoint])
def watchpoints(backend: Served, run: RunName, query: Annotated[WatchpointsQuery, Query()]) -> object:
    """By name. They are the whole run's, and `attempt` narrows only their counts and states."""
    return query.cut(backend.run(run, query.attempt).watchpoints())


@router.answers(
    "/runs/{run}/watchpoints",
    Accepted,
    "POST",
    202,
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": {"schema": _FILE}}}},
)
def set_watchpoints(
    backend: Served, run: RunName, query: Annotated[SavingQuery, Query()], body: Annotated[bytes, Depends(_json_body)]
) -> Accepted:
    """Adds watchpoints. Each replaces any of the same name, but the recommended set only adds what is missing.

    `ignore` replaces the run's list of the findings that are turned off.
    """
    entry, wanted = backend.store.find(run), to_watchlist(parse_file(body, "body"))

    def choose(saved: dict[str, Watched]) -> Watchlist:
        query.require_no_conflict(wanted.watchpoints, saved)
        return wanted

    names = [each.name for each in wanted.watchpoints]
    return Accepted(names=names, changed=backend.rechecks.change(entry, choose))


@router.answers("/runs/{run}/watchpoints/recheck", Accepted, "POST", 202)
def recheck(backend: Served, run: RunName, _: Annotated[Asked, Query()]) -> Accepted:
    """Checks whatever has no result yet, or lacked a file. Every definition and every hit stays."""
    names: list[str] = []

    def choose(saved: dict[str, Watched]) -> Watchlist:
        names.extend(saved)
        return Watchlist(list(saved.values()))

    backend.rechecks.change(backend.store.find(run), choose)
    return Accepted(names=names, changed=[])


@router.answers("/runs/{run}/watchpoints", Accepted, "DELETE", 202)
def remove_watchpoint(backend: Served, run: RunName, query: Annotated[RemovalQuery, Query()]) -> Accepted:
    """Removes one, with its hits."""
    try:
        backend.rechecks.change(backend.store.find(run), lambda _: Watchlist(), remove=[query.name])
    except BadArgument as error:
        raise Refused("not_found", str(error)) from None
    return Accepted(names=[query.name], changed=[query.name])


@router.answers("/runs/{run}/hits", Page[Hit])
def hits(backend: Served, run: RunName, query: Annotated[HitsQuery, Query()]) -> object:
    """By step, rank and execution order."""
    return query.peeked(backend.run(run, query.attempt).hits)


@router.answers("/runs/{run}/hits/unchecked", Page[Unchecked])
def unchecked(backend: Served, run: RunName, query: Annotated[HitsQuery, Query()]) -> object:
    """The tensors that could not be checked, and why."""
    return query.peeked(backend.run(run, query.attempt).hits, unchecked=True)
