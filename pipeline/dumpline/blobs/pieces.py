"""Chunks of any size, regrouped into the pieces that a server takes in one request."""

from collections.abc import Iterable, Iterator


def in_pieces(chunks: Iterable[bytes], size: int) -> Iterator[bytearray]:
    """Pieces of exactly `size` bytes, then one that is shorter and may be empty."""
    piece = bytearray()
    for chunk in chunks:
        rest = memoryview(chunk)
        while len(rest) >= (room := size - len(piece)):
            piece += rest[:room]
            yield piece
            piece, rest = bytearray(), rest[room:]
        piece += rest
    yield piece
