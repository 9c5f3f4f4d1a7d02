"""The dumps in a folder that may hold several."""

import contextlib
import logging
from typing import NamedTuple

from dumpline.blobs.source import Source
from dumpline.errors import DumpNotFound, NoDump, SeveralDumps
from dumpline.formats.contract import Dump
from dumpline.formats.discovery import find_dump, inner_folders
from dumpline.formats.places import is_only_place, place_of
from dumpline.formats.plain.scan import PlainDump
from dumpline.model.names import listed


class Found(NamedTuple):
    path: str
    dump: Dump | Exception
    """The error, if it cannot be read."""


def find_dumps(source: Source, path: str) -> list[Found]:
    """In order of their paths. `path` is resolved. If it holds no dump, the one item has the error."""
    passed: list[str] = []
    found = _search(source, path, passed, frozenset())
    if passed and len(found) > 1:
        logging.getLogger("dumpline").warning(listed("These folders hold no dump, and were passed over:", passed))
    return found


def _search(source: Source, path: str, passed: list[str], above: frozenset[str]) -> list[Found]:
    try:
        try:
            return [Found(path, find_dump(source, path, of_one_format=True))]
        except SeveralDumps:
            return _inside(source, path, passed, above | {path}) or [Found(path, find_dump(source, path))]
        except DumpNotFound as error:  # one dump that is refused may have hidden that there are several
            if isinstance(error, NoDump) or source.is_file(path):
                raise
            with contextlib.suppress(OSError):
                if len(found := _inside(source, path, passed, above | {path})) > 1:
                    return found
            raise
    except (DumpNotFound, OSError) as error:
        return [Found(path, error)]


def _inside(source: Source, path: str, passed: list[str], above: frozenset[str]) -> list[Found]:
    """Empty if the folder has a job's ranks or steps itself, since those are not runs."""
    found, names = [], inner_folders(source.list(path))
    if any(_is_part_of_job(source, path, name) for name in names):
        return []
    for folder in dict.fromkeys(source.resolve(f"{path.rstrip('/')}/{name}") for name in names):
        for inner in _search(source, folder, passed, above) if folder not in above else ():
            if isinstance(inner.dump, NoDump) or (isinstance(inner.dump, PlainDump) and inner.dump.is_flat):
                passed.append(inner.path)
            else:
                found.append(inner)
    return list({inner.path: inner for inner in found}.values())


def _is_part_of_job(source: Source, path: str, name: str) -> bool:
    """A sweep over LoRA's rank may have a `rank_8`, which then has ranks of its own."""
    if not is_only_place(name) or name.lower().startswith(("checkpoint", "ckpt", "epoch")):
        return False
    inner = source.list(f"{path}/{name}").folders
    return place_of([name]).rank is None or all(place_of([folder]).rank is None for folder in inner)
