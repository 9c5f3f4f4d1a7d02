"""Which files are litter, and what to say of the others when they cannot be read."""

import re

from dumpline.errors import BadFile
from dumpline.model.verdict import Problem

UNREADABLE = "cannot be read"
"""How the reason begins when the cause lies outside the file, so that another try can succeed."""

_LITTER = re.compile(
    r"\..*|__MACOSX|__pycache__|@eaDir|lost\+found|Thumbs\.db|desktop\.ini|Icon\r|README|LICENSE|nohup\.out|~\$.*|"
    r".*(?:~|:Zone\.Identifier|\.(?:txt|md|log|json|ya?ml|py|sh|ipynb|png|jpe?g|svg|pdf|html|xlsx|bak|swp|tmp|lock))",
    re.IGNORECASE | re.DOTALL,
)


def is_litter(name: str) -> bool:
    """Whether a file or folder is of a kind that people and their tools leave around, and that holds no tensors."""
    return _LITTER.fullmatch(name) is not None


def without_litter(problems: list[Problem]) -> list[Problem]:
    return [each for each in problems if not is_litter(each.path.rpartition("/")[2])]


def problem_of(path: str, error: BadFile | OSError) -> Problem:
    if isinstance(error, BadFile):
        return Problem(path, str(error))
    reason = f"{UNREADABLE}: {error.strerror or error}"
    if type(error) is PermissionError and not path.startswith("s3://"):
        reason += ". MindSpore lets only a dump's owner read it: run as that user, have them run chmod -R a+rX on it, "
        reason += "or have them push it with --upload"
    return Problem(path, reason)


def cut_short(have: int, need: int) -> BadFile:
    return BadFile(f"is cut short: {have:,} of {need:,} bytes. Was the job killed, or is it still writing?")
