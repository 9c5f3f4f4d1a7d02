"""Records to and from objects: JSON, deflated where the key ends in `.z`."""

import zlib
from typing import TypeVar

from pydantic import ValidationError

from dumpline.blobs.contract import Blobs
from dumpline.errors import StoreError
from dumpline.model.codec import decode, encode

T = TypeVar("T")


def write(blobs: Blobs, key: str, record: object) -> None:
    data = encode(record)
    blobs.put(key, zlib.compress(data, 1) if key.endswith(".z") else data)


def read(blobs: Blobs, key: str, kind: type[T]) -> T:
    return parse(blobs, key, kind, blobs.get(key))


def parse(blobs: Blobs, key: str, kind: type[T], data: bytes) -> T:
    try:
        return decode(kind, zlib.decompress(data) if key.endswith(".z") else data)
    except (ValueError, zlib.error) as error:
        mistakes = error.errors() if isinstance(error, ValidationError) else []
        if unknown := [each["input"] for each in mistakes if each["type"] == "literal_error"]:
            raise StoreError(
                f"{key} in the store {blobs.url} has the value {unknown[0]!r}, which this release doesn't "
                "know. Upgrade Dumpline. If no later release wrote it, it is damaged."
            ) from None
        raise StoreError(
            f"{key} in the store {blobs.url} is damaged. Delete its run and analyze the dump again."
        ) from None
