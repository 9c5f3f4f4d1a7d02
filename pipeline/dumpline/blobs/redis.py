"""A store in Redis. Its keys are a stored format, described in docs/stores.md."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import redis

from dumpline.blobs.pieces import in_pieces
from dumpline.blobs.redaction import redact
from dumpline.blobs.redis_client import connect, key_prefix, redis_failures, server_warnings
from dumpline.errors import MissingObject, Unavailable

PIECE_BYTES = 4 << 20
PAGE_KEYS = 1000
DRAFT_SECONDS = 3600

# A full Redis refuses every MULTI, so whatever must still work then (reading, deleting) is a script.
_RANGE = "return redis.call('EXISTS', KEYS[1]) == 1 and redis.call('GETRANGE', KEYS[1], ARGV[1], ARGV[2])"
_DELETE = """
redis.call('UNLINK', unpack(KEYS, 2))
redis.call('ZREM', KEYS[1], unpack(ARGV))
"""
# Once a script has written, a full Redis lets it go on. Deleting and pruning begin by putting empty objects as marks.
_PUT_EMPTY = """
redis.call('UNLINK', KEYS[2])
redis.call('SET', KEYS[2], '')
redis.call('ZADD', KEYS[1], 0, ARGV[1])
"""
_SWAP = """
if redis.call('GET', KEYS[2]) ~= (ARGV[3] or false) then return 0 end
redis.call('SET', KEYS[2], ARGV[2])
redis.call('ZADD', KEYS[1], 0, ARGV[1])
return 1
"""
_PUBLISH = """
if redis.call('STRLEN', KEYS[3]) ~= tonumber(ARGV[2]) then return 0 end
redis.call('RENAME', KEYS[3], KEYS[2])
redis.call('PERSIST', KEYS[2])
redis.call('ZADD', KEYS[1], 0, ARGV[1])
return 1
"""


class RedisBlobs:
    """One string per object, and a sorted set of their keys that changes in the same atomic step."""

    def __init__(self, url: str) -> None:
        self.url = redact(url)
        self._client: Any = connect(url, retries=2)
        # A swap sent twice would report that it lost to its own write.
        self._once: Any = connect(url)
        self._prefix = key_prefix(url)
        self._index = f"{self._prefix}objects"

    def put(self, key: str, data: bytes) -> None:
        self.put_stream(key, [data])

    def put_stream(self, key: str, chunks: Iterable[bytes]) -> None:
        pieces = in_pieces(chunks, PIECE_BYTES)
        first = next(pieces)
        if len(first) == PIECE_BYTES:
            self._put_pieces(key, itertools.chain([first], pieces))
            return
        with redis_failures(self.url):
            if first:
                self._client.pipeline().set(self._name(key), memoryview(first)).zadd(self._index, {key: 0}).execute()
            else:
                self._client.eval(_PUT_EMPTY, 2, self._index, self._name(key), key)

    def get(self, key: str) -> bytes:
        with redis_failures(self.url):
            return self._found(key, self._client.get(self._name(key)))

    def get_range(self, key: str, start: int, length: int) -> bytes:
        span = self._name(key), start, start + max(length, 1) - 1
        with redis_failures(self.url):
            # GETRANGE alone cannot tell a missing object from a range past the end.
            return self._found(key, self._client.getrange(*span) or self._client.eval(_RANGE, 1, *span))[:length]

    def swap(self, key: str, old: bytes | None, new: bytes) -> bool:
        values = [new] if old is None else [new, old]
        with redis_failures(self.url):
            return bool(self._once.eval(_SWAP, 2, self._index, self._name(key), key, *values))

    def keys(self, prefix: str) -> Iterator[str]:
        start, end = b"[" + prefix.encode(), b"(" + prefix.encode() + b"\xff"
        while True:
            with redis_failures(self.url):
                page = self._client.zrangebylex(self._index, start, end, 0, PAGE_KEYS)
            yield from (key.decode() for key in page)
            if len(page) < PAGE_KEYS:
                return
            start = b"(" + page[-1]

    def delete(self, keys: Iterable[str]) -> None:
        rest = iter(keys)
        while page := list(itertools.islice(rest, PAGE_KEYS)):
            with redis_failures(self.url):
                self._client.eval(_DELETE, 1 + len(page), self._index, *map(self._name, page), *page)

    def warnings(self) -> list[str]:
        with redis_failures(self.url):
            self._client.exists(self._index)  # so that an error names the store
        return server_warnings(self._client)

    def _put_pieces(self, key: str, pieces: Iterable[bytearray]) -> None:
        draft = f"{self._prefix}draft:{os.urandom(12).hex()}"
        lost = Unavailable(f"The store {self.url} lost part of {key} during its upload. Was Redis restarted?")
        size = 0
        try:
            for piece in pieces:
                with redis_failures(self.url):
                    # Unlike APPEND, SETRANGE can be sent twice; but it would fill a lost draft with zeros.
                    steps = self._client.pipeline().strlen(draft).setrange(draft, size, memoryview(piece))
                    if steps.expire(draft, DRAFT_SECONDS).execute()[0] < size:
                        raise lost
                size += len(piece)
            with redis_failures(self.url):
                if not self._client.eval(_PUBLISH, 3, self._index, self._name(key), draft, key, size):
                    raise lost
        except BaseException:
            with contextlib.suppress(redis.RedisError):
                self._once.unlink(draft)
            raise

    def _name(self, key: str) -> str:
        return f"{self._prefix}object:{key}"

    def _found(self, key: str, data: bytes | None) -> bytes:
        if data is None:
            raise MissingObject(f"{key} is missing from the store {self.url}")
        return data
