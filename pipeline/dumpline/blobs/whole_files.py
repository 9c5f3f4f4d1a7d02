"""Files that users ask for, which appear whole or not at all."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from dumpline.errors import BadArgument


@contextlib.contextmanager
def whole_file(name: str | os.PathLike[str], mode: int = 0o666) -> Iterator[BinaryIO]:
    """The file gets no right beyond `mode`, the umask, and the rights of a file that it replaces."""
    path = Path(os.path.realpath(os.path.expanduser(name)))
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise BadArgument(f"Cannot write to {os.fspath(name)}. Name a file in a folder that exists.")
    with contextlib.suppress(FileNotFoundError):
        mode &= stat.S_IMODE(path.stat().st_mode)
    draft = path.with_name(f".dumpline-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
