"""Read-only access to the place where a job wrote its dump."""

import os
from dataclasses import dataclass, field
from typing import BinaryIO, Protocol

from dumpline.errors import BadArgument
from dumpline.model.verdict import Problem


@dataclass(slots=True)
class Listing:
    """One folder's direct contents, in no order."""

    folders: list[str] = field(default_factory=list)
    files: list[tuple[str, int, int]] = field(default_factory=list)
    """Name, size, and time of the last change in nanoseconds."""
    unusable: list[Problem] = field(default_factory=list)
    """Entries that are neither, such as broken links."""


class Source(Protocol):
    """Paths are absolute and `/`-separated. A path that cannot be read raises `OSError`."""

    def resolve(self, path: str) -> str:
        """The one spelling that all paths to this place share."""

    def is_file(self, path: str) -> bool: ...

    def list(self, folder: str) -> Listing: ...

    def read(self, path: str, limit: int) -> bytes:
        """The file's first `limit` bytes, or all of a shorter one."""

    def open(self, path: str) -> BinaryIO:
        """A seekable stream, for files too large to `read`."""


class LocalSource:
    """Files are read and never mapped, so one that shrinks meanwhile cannot crash the reader."""

    def resolve(self, path: str) -> str:
        real = os.path.realpath(os.path.expanduser(path))
        if real.encode(errors="replace").decode() != real:
            raise BadArgument(f"The path {real!r} is not UTF-8. Rename the folder, or set LC_ALL to a UTF-8 locale.")
        return real

    def is_file(self, path: str) -> bool:
        return os.path.isfile(path)

    def list(self, folder: str) -> Listing:
        listing = Listing()
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with os.scandir(handle) as entries:
                for entry in entries:
                    name = entry.name
                    try:
                        if not name.isascii():
                            name.encode()
                        if entry.is_dir():
                            listing.folders.append(name)
                            continue
                        status = entry.stat()
                        if entry.is_file():
                            listing.files.append((name, status.st_size, status.st_mtime_ns))
                            continue
                        reason = "is not a regular file"
                    except UnicodeEncodeError:
                        name, reason = os.fsencode(name).decode(errors="replace"), "has a name that is not UTF-8"
                    except OSError as error:
                        reason = f"cannot be read: {error.strerror}"
                    listing.unusable.append(Problem(f"{folder}/{name}", reason))
        finally:
            os.close(handle)
        return listing

    def read(self, path: str, limit: int) -> bytes:
        handle = os.open(path, os.O_RDONLY)
        try:
            data = os.read(handle, limit)
            while len(data) < limit and (more := os.read(handle, limit - len(data))):
                data += more
            return data
        finally:
            os.close(handle)

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")
