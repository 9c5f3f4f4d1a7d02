"""Which files are litter, and what to say of the others when they cannot be read."""

import re

from dumpline.blobs.source import Listing, Source
from dumpline.errors import BadFile
from dumpline.formats.places import place_of
from dumpline.model.verdict import Problem

UNREADABLE = "cannot be read"
"""How the reason begins when the cause lies outside the file, so that another try can succeed."""
KILLED = "Was the job killed, or is it still writing?"

_LITTER = re.compile(
    r"\..*|__MACOSX|__pycache__|@eaDir|lost\+found|Thumbs\.db|desktop\.ini|Icon\r|README|LICENSE|nohup\.out|~\$.*|"
    r".*(?:~|:Zone\.Identifier|\.(?:txt|md|log|json|ya?ml|py|sh|ipynb|png|jpe?g|svg|pdf|html|xlsx|bak|swp|tmp|lock))",
    re.IGNORECASE | re.DOTALL,
)
_ARCHIVE = re.compile(r"([^.].*?)\.(?:zip|7z|rar|t[gx]z|tar(?:\.\w+)?)", re.IGNORECASE)


def is_litter(name: str) -> bool:
    """Whether a file or folder is of a kind that people and their tools leave around, and that holds no tensors."""
    return _LITTER.fullmatch(name) is not None


def without_litter(problems: list[Problem]) -> list[Problem]:
    return [each for each in problems if not is_litter(each.path.rpartition("/")[2])]


def unopened_archives(folder: str, listing: Listing) -> list[Problem]:
    """Those that are named for a rank or a step, unless they lie beside their own unpacked folder."""
    stems = {name: match[1] for name, _, _ in listing.files if (match := _ARCHIVE.fullmatch(name))}
    return [
        Problem(f"{folder}/{name}", "is an archive, and was not read. Unpack it")
        for name, stem in stems.items()
        if stem not in listing.folders and place_of([stem])[:2] != (None, None)
    ]


def problem_of(path: str, error: BadFile | OSError) -> Problem:
    if isinstance(error, BadFile):
        return Problem(path, str(error))
    reason = f"{UNREADABLE}: {error.strerror or error}"
    if type(error) is PermissionError and not path.startswith("s3://"):
        reason += ". MindSpore lets only a dump's owner read it: run as that user, have them run chmod -R a+rX on it, "
        reason += "or have them push it with --upload"
    return Problem(path, reason)


def cut_short(have: int, need: int) -> BadFile:
    return BadFile(f"is cut short: {have:,} of {need:,} bytes. {KILLED}")


def too_large(size: int, limit: int) -> BadFile:
    return BadFile(f"has {size:,} bytes; the limit is {limit:,}")


def read_within(source: Source, path: str, size: int, limit: int) -> bytes:
    """All of a file that had `size` bytes when it was listed. Raises BadFile or OSError."""
    if size > limit:
        raise too_large(size, limit)
    return source.read(path, size)
