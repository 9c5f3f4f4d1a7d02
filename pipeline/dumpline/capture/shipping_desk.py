"""The folder in which the ranks of one host meet their one shipper.

A rank leaves its orders there, and keeps that file locked while it runs. The shipper answers in a file beside it.
"""

import contextlib
import fcntl
import json
import os
import stat
import tempfile
from pathlib import Path
from typing import IO, Any

ORDERS, ANSWERS = ".orders", ".answers"
NEWS, TROUBLE, RUN, DONE, FAILED = "news", "trouble", "run", "done", "failed"
"""These are the kinds of line in an answer."""


class Desk:
    def __init__(self, path: Path) -> None:
        self.path, self.log = path, path / "log"

    @classmethod
    def named(cls, key: str) -> "Desk":
        """Raises OSError. Where another user has taken the name, the caller gets a desk of its own."""
        path = Path(tempfile.gettempdir(), f"dumpline-shipper-{os.getuid()}-{key}")
        with contextlib.suppress(FileExistsError):
            path.mkdir(0o700)
        status = path.lstat()
        is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077
        return cls(path if is_ours else Path(tempfile.mkdtemp(prefix="dumpline-shipper-")))

    def sign_in(self, name: str, orders: dict[str, Any]) -> tuple[IO[str], IO[bytes]]:
        """Raises OSError. Returns the orders, which are to be closed when the rank ends, and the answers."""
        with contextlib.ExitStack() as stack:
            answers = stack.enter_context((self.path / f"{name}{ANSWERS}").open("w+b", buffering=0))
            file = stack.enter_context((draft := self.path / f"{name}.draft").open("w"))
            fcntl.lockf(file, fcntl.LOCK_EX)  # unlike flock, a data loader's fork doesn't inherit it
            file.write(json.dumps(orders))
            file.flush()
            draft.rename(self.path / f"{name}{ORDERS}")
            stack.pop_all()
        return file, answers

    def sign_out(self, name: str) -> None:
        for ending in (ORDERS, ANSWERS):
            with contextlib.suppress(OSError):
                (self.path / f"{name}{ending}").unlink()

    def take_turn(self) -> int | None:
        """Raises OSError. If no shipper is at work, returns a handle that is locked for as long as a process has it."""
        handle = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(handle)
            if isinstance(error, BlockingIOError):
                return None
            raise
        return handle

    def names(self) -> list[str]:
        with contextlib.suppress(OSError):
            return [name.removesuffix(ORDERS) for name in os.listdir(self.path) if name.endswith(ORDERS)]
        return []

    def orders(self, name: str) -> tuple[dict[str, Any], bool]:
        """Raises OSError. They come with whether their rank has ended. Not for that rank's own process."""
        with (self.path / f"{name}{ORDERS}").open() as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                return json.load(file), False
            return json.load(file), True

    def answer(self, name: str, kind: str, text: str) -> None:
        with contextlib.suppress(OSError):  # the rank has signed out
            handle = os.open(self.path / f"{name}{ANSWERS}", os.O_WRONLY | os.O_APPEND)
            with open(handle, "wb", buffering=0) as file:
                file.write(f"{kind} {' '.join(text.split())}\n".encode(errors="replace"))

    def clear(self) -> None:
        """Removes it, unless some rank is still there."""
        if not self.names():
            with contextlib.suppress(OSError):
                self.log.unlink(missing_ok=True)
                self.path.rmdir()
