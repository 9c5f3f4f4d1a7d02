"""Who may use what is made in a folder store: the store folder's group, as far as it may use that folder."""

import contextlib
import os
import stat

PACK_SUFFIX = ".pack"


def first_mode(key: str) -> int:
    """A pack holds a dump's own files, which only their owner may be meant to read. So others never can."""
    return 0o600 if key.endswith(PACK_SUFFIX) else 0o666


def share_with_group(made: int | str, store: str) -> None:
    """Gives an open file, or a folder, the store folder's group and that group's rights, whatever the umask.

    Where the user is not in that group, or the filesystem has no owners, it stays as it was made.
    """
    own, model = os.stat(made), os.stat(store)
    rights = stat.S_IRWXG if stat.S_ISDIR(own.st_mode) else stat.S_IRGRP | stat.S_IWGRP
    mode = stat.S_IMODE(own.st_mode) & ~stat.S_IRWXG | model.st_mode & rights
    with contextlib.suppress(OSError):
        if own.st_gid != model.st_gid:
            os.chown(made, -1, model.st_gid)
        if mode != stat.S_IMODE(own.st_mode):
            os.chmod(made, mode)
