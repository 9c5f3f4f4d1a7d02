"""A store in a folder, one file per object."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterable, Iterator

from dumpline.blobs.folder_access import PACK_SUFFIX, first_mode, share_with_group
from dumpline.errors import MissingObject, Unavailable

MOVE_ATTEMPTS = 20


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
            except PermissionError as error:
                if not key.endswith(PACK_SUFFIX):
                    raise
                raise Unavailable(
                    f"The store {self.url} cannot be used: {error.strerror} for {key}. Only their owner and the store "
                    "folder's group can read uploaded files. Join that group, or give the folder another with chgrp -R"
                ) from None

    def swap(self, key: str, old: bytes | None, new: bytes) -> bool:
        with self._failures():
            os.makedirs(self.url, exist_ok=True)
            lock = os.open(f"{self.url}/.lock", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            with self._failures():
                share_with_group(lock, self.url)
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
        draft = self._new_draft()
        try:
            with self._failures():
                os.makedirs(self.url, exist_ok=True)
                handle = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, first_mode(key))
            with open(handle, "wb", buffering=0) as file:
                with self._failures():
                    share_with_group(handle, self.url)
                for chunk in chunks:  # outside `_failures`: an error in reading the chunks is not the store's
                    with self._failures():
                        rest = memoryview(chunk)
                        while rest:
                            rest = rest[file.write(rest) :]
                if sync:
                    with self._failures():
                        os.fsync(file.fileno())
            with self._failures():
                self._move(draft, key)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(draft)
            raise

    def _new_draft(self) -> str:
        """In the store's own folder, whose setgid bit then gives it the group even if the user is not a member."""
        return f"{self.url}/.draft-{os.urandom(12).hex()}"

    def _move(self, draft: str, key: str) -> None:
        # Another process's `delete` may remove the folder, while it is empty, between the two calls.
        for _ in range(MOVE_ATTEMPTS):
            try:
                return os.replace(draft, f"{self.url}/{key}")
            except FileNotFoundError:
                with contextlib.suppress(FileNotFoundError):
                    self._make_folder(os.path.dirname(key))
        return os.replace(draft, f"{self.url}/{key}")

    def _make_folder(self, folder: str) -> None:
        """It appears with its rights already set, since a worker of another user may write into it at once."""
        path = f"{self.url}/{folder}"
        if not folder or os.path.isdir(path):
            return
        self._make_folder(os.path.dirname(folder))
        os.mkdir(draft := self._new_draft())
        try:
            share_with_group(draft, self.url)
            os.rename(draft, path)
        except OSError as error:
            os.rmdir(draft)
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST) and not os.path.isdir(path):
                raise

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = ". Choose another folder with --store" * (error.errno in (errno.EACCES, errno.EROFS))
            raise Unavailable(f"The store {self.url} cannot be used: {error.strerror or error}{remedy}") from error
