"""A store in a folder, one file per object."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterable, Iterator

from dumpline.errors import MissingObject, Unavailable


class FolderBlobs:
    """Names that begin with a dot are this class's drafts and locks, never objects."""

    def __init__(self, path: str) -> None:
        self.url = os.path.abspath(path)

    def put(self, key: str, data: bytes) -> None:
        self.put_stream(key, [data])

    def put_stream(self, key: str, chunks: Iterable[bytes]) -> None:
        self._write(key, chunks, sync=False)

    def get(self, key: str) -> bytes:
        return self.get_range(key, 0, -1)

    def get_range(self, key: str, start: int, length: int) -> bytes:
        with self._failures():
            try:
                with open(f"{self.url}/{key}", "rb") as file:
                    file.seek(start)
                    return file.read(length)
            except FileNotFoundError:
                raise MissingObject(f"{key} is missing from the store {self.url}") from None

    def swap(self, key: str, old: bytes | None, new: bytes) -> bool:
        with self._failures():
            os.makedirs(self.url, exist_ok=True)
            lock = os.open(f"{self.url}/.lock", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            with self._failures():
                fcntl.flock(lock, fcntl.LOCK_EX)
            current = None
            with contextlib.suppress(MissingObject):
                current = self.get(key)
            if current == old:
                self._write(key, [new], sync=True)
            return current == old
        finally:
            os.close(lock)

    def keys(self, prefix: str) -> Iterator[str]:
        with self._failures():
            try:
                with os.scandir(f"{self.url}/{prefix}") as entries:
                    names = sorted(entry.name + "/" * entry.is_dir() for entry in entries if entry.name[0] != ".")
            except FileNotFoundError:
                return
        for name in names:
            if name.endswith("/"):
                yield from self.keys(prefix + name)
            else:
                yield prefix + name

    def delete(self, keys: Iterable[str]) -> None:
        folders = set()
        for key in keys:
            with self._failures(), contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self.url}/{key}")
            folders.add(os.path.dirname(key))
        for folder in folders:
            with contextlib.suppress(OSError):  # stops at the first folder that still holds something
                while folder:
                    os.rmdir(f"{self.url}/{folder}")
                    folder = os.path.dirname(folder)

    def warnings(self) -> list[str]:
        return []

    def _write(self, key: str, chunks: Iterable[bytes], *, sync: bool) -> None:
        path = f"{self.url}/{key}"
        draft = f"{self.url}/.drafts/{os.urandom(12).hex()}"
        try:
            with self._failures():
                os.makedirs(os.path.dirname(draft), exist_ok=True)
                file = open(draft, "wb", buffering=0)  # noqa: SIM115
            with file:
                for chunk in chunks:  # outside `_failures`: an error in reading the chunks is not the store's
                    with self._failures():
                        rest = memoryview(chunk)
                        while rest:
                            rest = rest[file.write(rest) :]
                if sync:
                    with self._failures():
                        os.fsync(file.fileno())
            with self._failures():
                _move(draft, path)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(draft)
            raise

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = ". Choose another folder with --store" * (error.errno in (errno.EACCES, errno.EROFS))
            raise Unavailable(f"The store {self.url} cannot be used: {error.strerror or error}{remedy}") from error


def _move(draft: str, path: str) -> None:
    # Another process's `delete` may remove the folder, while it is empty, between the two calls.
    for _ in range(20):
        try:
            return os.replace(draft, path)
        except FileNotFoundError:
            with contextlib.suppress(FileNotFoundError, FileExistsError):
                os.makedirs(os.path.dirname(path), exist_ok=True)
    return os.replace(draft, path)
