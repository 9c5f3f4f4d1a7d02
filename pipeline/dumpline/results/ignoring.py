"""The stored record of the findings that a run has turned off."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, order=True)
class IgnoreEntry:
    kind: str
    nodes: tuple[str, ...] = ()
    """Globs. With none, the entry is for every node."""
    reason: str = ""


@dataclass(frozen=True, slots=True, order=True)
class IgnoreList:
    """It is replaced as a whole. Of two, the greater stands, so the order in which they arrive doesn't matter."""

    stamp: int = 0
    entries: tuple[IgnoreEntry, ...] = ()
