"""Which folders hold msprobe's files, and the rank and step of each."""

import contextlib
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dumpline.blobs.source import Listing, Source
from dumpline.formats.msprobe.documents import CONSTRUCT, DUMP, STACK
from dumpline.formats.places import check_rank, place_of, several

_PROCESS = re.compile(r"rank_?(\d{0,9})|proc(\d{1,9})", re.IGNORECASE | re.ASCII)
_STEP = re.compile(r"step_?\d{1,15}", re.IGNORECASE | re.ASCII)
_HEAD = re.compile(rb'"(?:task|dump_data_dir)"\s*:')
_MODES = ("graph", "pynative")
"""With `mindspore.jit`, each holds a part of every step."""


class Folder(NamedTuple):
    path: str
    root: str
    step: int
    listing: Listing

    def file(self, name: str) -> tuple[str, int, int] | None:
        """Its path, size and time."""
        path = f"{self.path}/{name}"
        return next(((path, size, time) for each, size, time in self.listing.files if each == name), None)


def find_folders(source: Source, listings: Mapping[str, Listing]) -> list[Folder]:
    """With those of ranks that have written nothing yet. Empty if there is no msprobe dump."""
    found = {path: _folder(path, each) for path, each in listings.items() if _holds_dump(source, path, each)}
    roots = {each.root for each in found.values()}
    for path, listing in listings.items() if found else ():
        if _PROCESS.fullmatch(posixpath.basename(path)) and (folder := _folder(path, listing)).root in roots:
            found.setdefault(path, folder)
    return sorted(found.values(), key=lambda each: (each.step, each.path))


def empty_steps(folders: list[Folder], listings: Mapping[str, Listing]) -> Iterator[str]:
    roots, used = {each.root for each in folders}, {posixpath.dirname(each.path) for each in folders}
    for path in sorted(listings.keys() - used - {each.path for each in folders}):
        if _STEP.fullmatch(posixpath.basename(path)) and _root(posixpath.dirname(path)) in roots:
            yield path


def by_rank(path: str, folders: list[Folder]) -> dict[int, list[Folder]]:
    """A process with no rank takes the lowest number that is free at all of its steps. Raises DumpNotFound."""
    ranks: dict[int, list[Folder]] = {}
    processes: dict[tuple[int, str], list[Folder]] = {}
    for folder in folders:
        name = posixpath.basename(folder.path)
        if (match := _PROCESS.fullmatch(name)) and match[2]:
            processes.setdefault((int(match[2]), folder.root), []).append(folder)
        else:
            check_rank(folder.path, rank := place_of([name], bare_steps=False).rank or 0)
            ranks.setdefault(rank, []).append(folder)
    roots = {each.root for each in folders}
    if processes and len(roots) > 1:
        raise several(path, roots)
    taken = {(rank, each.step) for rank, own in ranks.items() for each in own}
    for _, own in sorted(processes.items(), key=lambda each: each[0]):
        rank = next(rank for rank in range(len(folders) + 1) if all((rank, each.step) not in taken for each in own))
        taken.update((rank, each.step) for each in own)
        ranks[rank] = sorted([*ranks.get(rank, []), *own], key=lambda each: (each.step, each.path))
    if any(len({each.root for each in own}) > 1 for own in ranks.values()):
        raise several(path, roots)
    return ranks


def _holds_dump(source: Source, path: str, listing: Listing) -> bool:
    names = {name for name, _, _ in listing.files}
    if DUMP not in names:
        return False
    parent, name = posixpath.split(path)
    if not names.isdisjoint((CONSTRUCT, STACK)) or (
        _PROCESS.fullmatch(name) and _STEP.fullmatch(posixpath.basename(parent))
    ):
        return True
    with contextlib.suppress(OSError):  # MindSpore's own dump config is often named so too
        return _HEAD.search(source.read(f"{path}/{DUMP}", 512)) is not None
    return False


def _folder(path: str, listing: Listing) -> Folder:
    """People copy and rename folders, so the rank's or the step's may be lacking."""
    root = path
    if _PROCESS.fullmatch(posixpath.basename(root)):
        root = posixpath.dirname(root)
    if _STEP.fullmatch(name := posixpath.basename(root)):
        root = posixpath.dirname(root)
    step = place_of([name], bare_steps=False).step or 0
    return Folder(path, _root(root), step, listing)


def _root(path: str) -> str:
    return posixpath.dirname(path) if posixpath.basename(path) in _MODES else path
