"""Which files are flight recorder dumps, and of which ranks."""

import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple

from dumpline.blobs.source import Listing, Source
from dumpline.errors import DumpNotFound
from dumpline.formats.flight.documents import HEAD_BYTES, looks_like_dump
from dumpline.formats.places import check_rank
from dumpline.model.names import listed

MAX_LOOKS = 4
"""Among the files of a folder whose names differ only in their numbers. One dump among them speaks for all."""

_NAME = re.compile(r"(?!\.)(?:.*\D)?(\d+)(?:[^\d.]*|\D*\.(?:pkl|pickle|json|txt))", re.ASCII | re.IGNORECASE)
_DEFAULT_NAME = re.compile(r"(?:nccl|comm_lib)_trace_rank_\d+", re.ASCII)
_DIGITS = re.compile(r"\d+")


class DumpFile(NamedTuple):
    path: str
    size: int
    written: int


def rank_in(name: str) -> int | None:
    return int(match[1]) if (match := _NAME.fullmatch(name)) else None


def is_dump(source: Source, path: str) -> bool:
    """A file with PyTorch's own name for one is a dump, however damaged."""
    try:
        return bool(_DEFAULT_NAME.fullmatch(posixpath.basename(path))) or looks_like_dump(source.read(path, HEAD_BYTES))
    except OSError:
        return False


def dump_files(source: Source, root: str, listings: Mapping[str, Listing]) -> dict[int, DumpFile]:
    """By rank. Each host may have its own folder. Raises DumpNotFound if a rank has two."""
    families: dict[tuple[str, str], list[tuple[int, DumpFile]]] = {}
    for folder, listing in sorted(listings.items()):
        for name, size, written in sorted(listing.files):
            if (rank := rank_in(name)) is not None:
                file = DumpFile(posixpath.join(folder, name), size, written)
                families.setdefault((folder, _DIGITS.sub("0", name)), []).append((rank, file))
    known = {key: family for key, family in families.items() if _has_dump(source, [file for _, file in family])}
    files: dict[int, DumpFile] = {}
    for rank, file in (pair for family in known.values() for pair in family):
        check_rank(file.path, rank)
        if (other := files.setdefault(rank, file)) != file:
            title = f"{root} holds two flight recorder dumps of rank {rank}, the last number in their names. "
            raise DumpNotFound(listed(f"{title}Name a folder that has one for each rank:", [other.path, file.path]))
    return dict(sorted(files.items()))


def _has_dump(source: Source, files: list[DumpFile]) -> bool:
    largest = sorted(files, key=lambda file: -file.size)[:MAX_LOOKS]
    return any(is_dump(source, file.path) for file in largest)
