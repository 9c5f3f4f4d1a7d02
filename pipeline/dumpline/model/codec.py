"""Dataclasses to and from validated JSON, and short digests. Nothing is ever pickled."""

from functools import cache
from typing import Any, TypeVar

import xxhash
from pydantic import GetPydanticSchema, TypeAdapter

T = TypeVar("T")


@cache
def adapter_of(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


BUILT_ONCE = GetPydanticSchema(lambda kind, _: adapter_of(kind).core_schema)
"""Annotates a large type that many others hold. Pydantic would work out its schema again for each of them."""


def encode(value: object) -> bytes:
    kind: type = type(value)
    return adapter_of(kind).dump_json(value)


def decode(kind: type[T], data: bytes | str) -> T:
    """Raises ValueError if `data` is not a `kind`."""
    key: type = kind
    value: T = adapter_of(key).validate_json(data)
    return value


def digest(*pieces: bytes | str | int) -> str:
    """Sixteen hex digits that change when any piece does."""
    state = xxhash.xxh3_64()
    for piece in pieces:
        state.update(piece if isinstance(piece, bytes) else str(piece).encode())
        state.update(b"\0")
    return state.hexdigest()
