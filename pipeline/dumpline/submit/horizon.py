"""A view of a running job's dump without the older steps that the run has, so that a scan's cost stays flat."""

import os
import re
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, TypeVar

from dumpline.blobs.source import Listing
from dumpline.formats.contract import FoundRank, FoundStep, Memo
from dumpline.submit.memo import FolderMemo, stamp_of

T = TypeVar("T")

RECENT_STEPS = 4
"""These stay in view, so that a scanner knows what a whole step holds and how to number the next."""
MANY_STEPS = 64
"""Nothing is hidden until a rank has more steps and windows than this."""
_NUMBERED = re.compile(r"(\D*)(\d{1,15})", re.ASCII)
_OF_STEPS = re.compile(r".*/steps?_?\d+", re.ASCII | re.DOTALL)
"""Such a folder gains nothing once later steps have come."""


@dataclass(slots=True)
class _View:
    whole: Listing
    stamp: int | None
    visible: Listing
    hidden: set[str] = field(default_factory=set)

    def narrow(self, listing: Listing) -> None:
        folders = [name for name in listing.folders if name not in self.hidden]
        self.visible = Listing(
            folders, [file for file in listing.files if file[0] not in self.hidden], listing.unusable
        )


class Horizon(Memo):
    watching = is_partial = True

    def __init__(self, memo: FolderMemo) -> None:
        self._memo, self.shared = memo, memo.shared
        self._views: dict[str, _View] = {}

    @property
    def hides_anything(self) -> bool:
        return bool(self._views)

    def recall(self, path: str, look: Callable[[str], T]) -> T:
        if not (view := self._views.get(path)):
            return self._memo.recall(path, look)
        stamp = stamp_of(path)
        if stamp and not view.visible.files and (new := _following(path, view.visible.folders)):
            view.visible = Listing([*view.visible.folders, *new], [], view.visible.unusable)
            stamp, self._memo.changed = stamp_of(path), time.monotonic()
        elif not stamp or stamp != view.stamp or view.visible.files:
            whole: Any = self._memo.recall(path, look)
            if whole is not view.whole:
                view.whole = whole
                view.narrow(whole)
        view.stamp = self._memo.stamps[path] = stamp
        visible: Any = view.visible
        return visible  # type: ignore[no-any-return]

    def advance(self, ranks: list[FoundRank], is_settled: Callable[[int, FoundStep], bool]) -> None:
        """Hides what a scan has found, and need not find again."""
        if not self._views and all(len(found.steps) + len(found.windows) <= MANY_STEPS for found in ranks):
            return
        # Ranks can share a step's folder, so one stays in view until the slowest has left it behind.
        latest = (found.steps[-RECENT_STEPS:] for found in ranks if not found.later_starts)
        slowest = min((recent[0].step for recent in latest if recent), default=0)
        old, kept = set[str](), set[str]()
        for found in ranks:
            old.update(window.path for window in found.windows if window.is_full)
            launches = Counter[str]()
            for age, step in enumerate(reversed(found.steps)):
                paths = step.files or (step.location, *step.folders)
                # A graph that seldom runs keeps its last few steps too.
                parents = [] if step.files else [path.rpartition("/")[0] for path in paths]
                launches.update(parent for parent in parents if not _OF_STEPS.fullmatch(parent))
                is_recent = age < (1 if step.files else RECENT_STEPS)  # a recording needs only its last shelf in view
                is_recent |= any(0 < launches[parent] <= RECENT_STEPS for parent in parents)
                is_needed = is_recent or (not step.files and step.step >= slowest) or not is_settled(found.rank, step)
                (kept if is_needed else old).update(paths)
        self._hide(old - kept)

    def _hide(self, paths: Collection[str]) -> None:
        names: dict[str, set[str]] = {}
        for path in paths:
            parent, _, name = path.rpartition("/")
            names.setdefault(parent, set()).add(name)
        emptied = []
        for parent, own in names.items():
            if parent not in self._views and (last := self._memo.last_listing(parent)):
                self._views[parent] = _View(*last, last[0])
            if view := self._views.get(parent):
                view.hidden |= own
                view.narrow(view.visible)
                emptied += [parent] if view.visible == Listing() and _OF_STEPS.fullmatch(parent) else []
        if emptied:
            self._hide(emptied)


def _following(path: str, folders: list[str]) -> list[str]:
    """The folders that carry on the numbers of the last two. Asking for them spares a listing of all."""
    numbered = sorted(
        (int(match[2]), match[1], len(match[2])) for name in folders if (match := _NUMBERED.fullmatch(name))
    )
    if len(numbered) < 2:
        return []
    (before, _, _), (number, prefix, width), found = *numbered[-2:], list[str]()
    stride = number - before
    while stride and os.path.isdir(f"{path}/{(name := f'{prefix}{number + stride:0{width}}')}"):
        found.append(name)
        number += stride
    return found
