"""What every store backend provides."""

from collections.abc import Iterable, Iterator
from typing import Protocol


class Blobs(Protocol):
    """Objects under `/`-separated keys. An object appears whole or not at all.

    Every method raises `Unavailable` if the backend cannot be reached or is full.
    """

    def __hash__(self) -> int: ...

    @property
    def url(self) -> str:
        """Names the store in messages. It holds no credentials."""

    def put(self, key: str, data: bytes) -> None:
        """Create or replace an object."""

    def put_stream(self, key: str, chunks: Iterable[bytes]) -> None:
        """Like `put`, in bounded memory. If `chunks` raises, no object appears."""

    def get(self, key: str) -> bytes:
        """Raises `MissingObject`."""

    def get_range(self, key: str, start: int, length: int) -> bytes:
        """Fewer bytes come back only where the object ends. Raises `MissingObject`."""

    def swap(self, key: str, old: bytes | None, new: bytes) -> bool:
        """Write `new` only if the object now holds `old`, or is absent where `old` is None.

        After `Unavailable`, it may or may not have been written.
        """

    def keys(self, prefix: str) -> Iterator[str]:
        """Every key below `prefix`, which ends with `/`, in order of their UTF-8 bytes."""

    def delete(self, keys: Iterable[str]) -> None:
        """Keys that are absent are passed over."""

    def warnings(self) -> list[str]:
        """Settings of the backend that could lose objects, each as a line to show at start.

        Writers call it first. It raises StoreError if the backend cannot swap.
        """
