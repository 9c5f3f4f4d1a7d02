"""A window's file: many light steps, each in a frame that counts only once it is whole."""

import struct
import zlib
from typing import NamedTuple

MAGIC = b"dumpline-window\n"
WINDOW_BYTES = 256 << 10
HEAD = struct.Struct("<IIqq")
"""The length of a step's bytes, a CRC-32 of all that follows it, the step's number, and its time in nanoseconds."""
LENGTH_BYTES, _CHECKED_FROM = 4, 8


class Frame(NamedTuple):
    step: int
    time: int
    start: int
    length: int
    checksum: int


def encode_frame(step: int, time: int, data: bytes) -> bytes:
    checked = HEAD.pack(0, 0, step, time)[_CHECKED_FROM:] + data
    return HEAD.pack(len(data), zlib.crc32(checked), step, time) + data


def frames_in(data: bytes) -> tuple[list[Frame], int | None]:
    """The whole frames, and the place from which the rest is neither frames nor unused room."""
    if not data.startswith(MAGIC):
        return [], 0
    frames, at = [], len(MAGIC)
    while at + HEAD.size <= len(data):
        length, checksum, step, time = HEAD.unpack_from(data, at)
        end = at + HEAD.size + length
        if not length or not 0 <= step < 10**15 or zlib.crc32(data[at + _CHECKED_FROM : end]) != checksum:
            break
        frames.append(Frame(step, time, at + HEAD.size, length, checksum))
        at = end
    return frames, at if data[at:].strip(b"\0") else None
