"""Files that hold many named tensors."""

import contextlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, Any

from dumpline.errors import BadFile
from dumpline.formats.failures import cut_short
from dumpline.formats.npy import stream_layout, stream_npy
from dumpline.formats.payload import Layout, from_stream, layout_of
from dumpline.formats.placement import Placement, ReadRange, member_start, placed_at, stream_of
from dumpline.formats.recorded.safetensors import CODES
from dumpline.model.tensors import Chunks, Tensor

Member = tuple[str, Tensor | BadFile]

MAX_INDEX_BYTES = 100_000_000
MAX_INFLATION = 1100
"""Deflate cannot pack tighter than about 1,032 to 1, so an archive that claims more has overlapping members."""

_OPEN_FILES = 8
"""Directories kept, each for one opening of its file, so that placing all of a file's tensors parses it once."""
_ZIP_END_BYTES = 22
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError)
_SAFETENSORS_DTYPES = {code: dtype for dtype, code in CODES.items()}


def npz_members(stream: IO[bytes], size: int) -> Iterator[Member]:
    """In the order in which they were saved."""
    try:
        archive = zipfile.ZipFile(stream)
    except _ZIP_ERRORS:
        raise BadFile("is cut short or is not a .npz file: it has no zip directory") from None
    listed = archive.infolist()
    if len(listed) < _promised(stream, size) or any(entry.header_offset < 0 for entry in listed):
        raise BadFile("is damaged: its zip directory doesn't lead to all of its members")
    entries = [entry for entry in listed if entry.file_size or not entry.filename.endswith("/")]
    if sum(entry.file_size for entry in entries) > MAX_INFLATION * size:
        raise BadFile(f"claims to unpack to over {MAX_INFLATION:,} times its size")
    for entry in entries:
        name = entry.filename.removesuffix(".npy")
        try:
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise BadFile("is compressed by a method that NumPy doesn't use")
            with archive.open(entry) as member:
                tensor = stream_npy(member, entry.file_size)
                if isinstance(tensor.values, Chunks):
                    tensor = tensor._replace(values=tensor.values._replace(chunks=_unzipped(name, tensor.values)))
                yield name, tensor
        except BadFile as error:
            yield name, error
        except _ZIP_ERRORS as error:
            yield name, BadFile(f"is damaged: {str(error)[:200] or 'it ends early'}")


def place_in_npz(read: ReadRange, size: int, member: str, repeat: int) -> Placement:
    """`repeat` chooses among members of one name."""
    with _zip_damage():
        archive, members = _npz_directory(read, size)
        if repeat >= len(entries := members.get(member, [])):
            raise BadFile(f"has no tensor {member!r}")
        entry = entries[repeat]
        stream = archive.open(entry)
        layout, start = stream_layout(stream, entry.file_size)
    if entry.compress_type == zipfile.ZIP_STORED:
        return placed_at(layout, read, member_start(read, entry) + start)

    def inflate(at: int, length: int) -> bytes:
        with _zip_damage():
            stream.seek(start + at)
            if len(data := stream.read(length)) < length:
                raise EOFError
            return data

    return Placement(layout, inflate, compressed=True)


@lru_cache(maxsize=_OPEN_FILES)
def _npz_directory(read: ReadRange, size: int) -> tuple[zipfile.ZipFile, dict[str, list[zipfile.ZipInfo]]]:
    archive = zipfile.ZipFile(stream_of(read, size))
    members: dict[str, list[zipfile.ZipInfo]] = {}
    for entry in archive.infolist():
        members.setdefault(entry.filename.removesuffix(".npy"), []).append(entry)
    return archive, members


@contextlib.contextmanager
def _zip_damage() -> Iterator[None]:
    try:
        yield
    except _ZIP_ERRORS:
        raise BadFile("is cut short or damaged") from None


def _promised(stream: IO[bytes], size: int) -> int:
    """The count of members in the archive's last record. `zipfile` doesn't check it, and can lose some silently."""
    stream.seek(max(0, size - _ZIP_END_BYTES))
    end = stream.read(_ZIP_END_BYTES)
    return int.from_bytes(end[10:12], "little") if end.startswith(b"PK\x05\x06") else 0


def _unzipped(name: str, values: Chunks) -> Iterator[memoryview]:
    try:
        yield from values.chunks
    except _ZIP_ERRORS as error:
        raise BadFile(f"{name!r} is damaged: {error}") from None


def safetensors_members(stream: IO[bytes], size: int) -> Iterator[Member]:
    """In the order of their bytes."""
    length, entries = _safetensors_index(stream, size)
    taken, described = 0, 0
    for offsets, name, entry in entries:
        described += max(offsets, default=0) - min(offsets, default=0)
        try:
            layout = _safetensors_layout(entry)
            if len(offsets) != 2 or offsets[0] < taken or offsets[1] - offsets[0] != layout.nbytes:
                raise BadFile("has offsets that overlap another tensor's, or don't fit its shape")
            taken = offsets[1]
            if 8 + length + taken > size:
                raise cut_short(size, 8 + length + taken)
            stream.seek(8 + length + offsets[0])
            yield name, from_stream(layout, stream)
        except BadFile as error:
            yield name, error
    if 8 + length + described < size:
        raise BadFile(f"holds {size - 8 - length - described:,} bytes that belong to no tensor in its header")


def place_in_safetensors(read: ReadRange, size: int, member: str) -> Placement:
    if (found := _safetensors_directory(read, size).get(member)) is None:
        raise BadFile(f"has no tensor {member!r}")
    return placed_at(_safetensors_layout(found[1]), read, found[0])


@lru_cache(maxsize=_OPEN_FILES)
def _safetensors_directory(read: ReadRange, size: int) -> dict[str, tuple[int, dict[str, Any]]]:
    length, entries = _safetensors_index(stream_of(read, size), size)
    return {name: (8 + length + offsets[0], entry) for offsets, name, entry in entries if offsets and offsets[0] >= 0}


def _safetensors_index(stream: IO[bytes], size: int) -> tuple[int, list[tuple[tuple[int, ...], str, dict[str, Any]]]]:
    """The header's length, and each tensor's offsets, name and entry."""
    length = int.from_bytes(stream.read(8), "little")
    if length > MAX_INDEX_BYTES:
        raise BadFile(f"is not a .safetensors file: it claims a header of {length:,} bytes")
    if 8 + length > size:
        raise cut_short(size, 8 + length)
    try:
        index = json.loads(stream.read(length))
        index.pop("__metadata__", None)
        entries = sorted((tuple(map(int, entry["data_offsets"])), name, entry) for name, entry in index.items())
        "".join(index).encode()
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError):
        raise BadFile("is not a .safetensors file: its header is not an index of tensors") from None
    return length, entries


def _safetensors_layout(entry: dict[str, Any]) -> Layout:
    dtype, shape = _SAFETENSORS_DTYPES.get(str(entry.get("dtype"))), entry.get("shape")
    if dtype is None:
        raise BadFile(f"has the type {entry.get('dtype')!r}, which Dumpline doesn't measure")
    if not isinstance(shape, list) or not all(type(size) is int for size in shape):
        raise BadFile("has no valid shape")
    return layout_of(dtype, tuple(shape))
