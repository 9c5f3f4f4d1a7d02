"""A window's file: the totals of many light steps, each in a frame that counts only once it is whole."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from dumpline.blobs.source import Source
from dumpline.model.codec import decode, encode
from dumpline.model.spans import Spans, holds, to_spans, united
from dumpline.model.totals import Totals

MAGIC = b"dumpline-window\n"
WINDOW_BYTES = 256 << 10
HEAD = struct.Struct("<IIq")
"""The length of a step's bytes, a CRC-32 of all that follows it, and the step's number."""
LENGTH_BYTES, _CHECKED_FROM = 4, 8
PIECE_BYTES = 32 << 10
"""A producer reads a window of every rank at once, so it holds only this much of each. No frame is longer."""


class Frame(NamedTuple):
    step: int
    data: bytes
    end: int


@dataclass(frozen=True, slots=True)
class WindowScan:
    steps: Spans = field(default_factory=list)
    end: int = len(MAGIC)
    """Where the last whole frame ends."""
    is_full: bool = False
    """True if the file ends there too, so that it will gain no step."""
    is_damaged: bool = False
    """True if what follows is not unused room."""
    newest: tuple[int, int] = 0, len(MAGIC)
    """A step and a place: no frame before that place has that step, or a later one."""


def encode_frame(step: int, totals: Totals) -> bytes:
    data = encode(totals)
    return HEAD.pack(len(data), zlib.crc32(HEAD.pack(0, 0, step)[_CHECKED_FROM:] + data), step) + data


def frames_in(data: bytes, at: int = len(MAGIC)) -> Iterator[Frame]:
    while at + HEAD.size <= len(data):
        length, checksum, step = HEAD.unpack_from(data, at)
        end = at + HEAD.size + length
        is_sound = 0 < length <= PIECE_BYTES - HEAD.size and 0 <= step < 10**15
        if not is_sound or zlib.crc32(data[at + _CHECKED_FROM : end]) != checksum:
            return
        yield Frame(step, data[at + HEAD.size : end], end)
        at = end


def scan_window(data: bytes, before: WindowScan) -> WindowScan:
    """Carries on from an earlier scan of the same file."""
    if not data.startswith(MAGIC):
        return WindowScan(end=0, is_damaged=True)
    before = before if len(MAGIC) <= before.end <= len(data) else WindowScan()
    steps, end = [], before.end
    for frame in frames_in(data, end):
        try:
            decode(Totals, frame.data)
        except ValueError:
            break
        steps.append(frame.step)
        end = frame.end
    is_damaged = data.count(0, end) < len(data) - end
    newest = (max((last + 1 for _, last in before.steps), default=0), before.end) if steps else before.newest
    return WindowScan(united([*before.steps, *to_spans(steps)]), end, end == len(data), is_damaged, newest)


def read_window(source: Source, path: str, scan: WindowScan, wanted: Spans) -> Iterator[tuple[int, Totals]]:
    """The wanted ones of the steps that the scan found. Raises OSError and ValueError."""
    at, end = scan.newest[1] if wanted[0][0] >= scan.newest[0] else len(MAGIC), scan.end
    while at < end:
        with source.open(path) as file:
            file.seek(at)
            piece = file.read(min(PIECE_BYTES, end - at))
        frame = None
        for frame in frames_in(piece, 0):
            if holds(wanted, frame.step):
                yield frame.step, decode(Totals, frame.data)
        if frame is None:
            raise ValueError
        at += frame.end
