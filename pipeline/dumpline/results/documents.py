"""Records to and from objects: JSON, deflated where the key ends in `.z`."""

import zlib
from typing import TypeVar

from dumpline.blobs.contract import Blobs
from dumpline.errors import StoreError
from dumpline.model.codec import decode, encode

T = TypeVar("T")


def write(blobs: Blobs, key: str, record: object) -> None:
    write_encoded(blobs, key, encode(record))


def write_encoded(blobs: Blobs, key: str, data: bytes) -> None:
    blobs.put(key, zlib.compress(data, 1) if key.endswith(".z") else data)


def read(blobs: Blobs, key: str, kind: type[T]) -> T:
    return parse(blobs, key, kind, blobs.get(key))


def parse(blobs: Blobs, key: str, kind: type[T], data: bytes) -> T:
    try:
        return decode(kind, zlib.decompress(data) if key.endswith(".z") else data)
    except (ValueError, zlib.error):
        raise StoreError(
            f"{key} in the store {blobs.url} is damaged. Delete its run and analyze the dump again."
        ) from None
