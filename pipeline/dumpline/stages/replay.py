"""Bringing the rules' checkpoints up to date with a run's pages, a bounded number of pages at a time."""

import contextlib
from collections.abc import Callable, Sequence
from itertools import pairwise

from dumpline.diagnosis.reader import Reader
from dumpline.diagnosis.runner import Checkpoint, rules_digest, run_page
from dumpline.errors import StoreError
from dumpline.model.codec import digest
from dumpline.results import documents
from dumpline.results.records import CheckpointRef, PageRef
from dumpline.results.snapshot import Snapshot, read_page, read_roster

MAX_PAGES = 8
"""That one job runs the rules over."""


class Replay:
    def __init__(self, snapshot: Snapshot, write: Callable[[str, object], str]) -> None:
        manifest = snapshot.manifest
        self._blobs, self._write, self._reader = snapshot.blobs, write, Reader(snapshot.blobs, snapshot.keys)
        self._ranks = {ref.attempt.name: read_roster(self._blobs, ref.roster).all_ranks for ref in manifest.attempts}
        places = {page.place for page in manifest.all_pages}
        self.checkpoints = {place: ref for place, ref in manifest.diagnosed.checkpoints.items() if place in places}
        self._rules, self._budget = rules_digest(), MAX_PAGES
        self._latest: tuple[str, Checkpoint] = "", Checkpoint()

    def inputs(self, pages: Sequence[PageRef]) -> list[str]:
        """For each of these consecutive pages, a digest of it and of all before it."""
        digests = [""]
        for page, regrouped in zip(pages, self._regrouped(pages), strict=True):
            digests.append(digest(digests[-1], page.key, regrouped))
        return digests[1:]

    def after(self, pages: Sequence[PageRef]) -> Checkpoint | None:
        """The rules' state after these consecutive pages. None if this job may not run the rest of them."""
        inputs, regrouped, at = self.inputs(pages), self._regrouped(pages), 0
        while True:
            while at < len(pages) and self._is_current(pages[at], inputs[at]):
                at += 1
            before = self._load(pages[at - 1]) if at else Checkpoint()
            if before is None:
                at -= 1
            elif at == len(pages):
                return before
            elif not self._budget:
                return None
            else:
                self._run(pages[at], inputs[at], before, regrouped[at])

    def _regrouped(self, pages: Sequence[PageRef]) -> list[bool]:
        """For each page, True if the job has other ranks than in the page before."""
        ranks = [self._ranks[page.attempt] for page in pages]
        return [one is not other and one != other for one, other in pairwise([*ranks[:1], *ranks])]

    def _is_current(self, page: PageRef, inputs: str) -> bool:
        ref = self.checkpoints.get(page.place)
        return bool(ref and (ref.inputs, ref.rules) == (inputs, self._rules))

    def _run(self, page: PageRef, inputs: str, before: Checkpoint, regrouped: bool) -> None:
        self._budget -= 1
        last, ref = self._load(page), self.checkpoints.get(page.place)
        is_unchanged = bool(ref and ref.inputs == inputs)
        steps = read_page(self._blobs, page.key)
        after = run_page(steps, before, last or Checkpoint(), self._reader, unchanged=is_unchanged, regrouped=regrouped)
        self._latest = self._write("checkpoint", after), after
        self.checkpoints[page.place] = CheckpointRef(self._latest[0], page.key, inputs, self._rules)

    def _load(self, page: PageRef) -> Checkpoint | None:
        """One that is lost or damaged is forgotten, and so made again."""
        if ref := self.checkpoints.get(page.place):
            with contextlib.suppress(StoreError):
                return (
                    self._latest[1] if ref.key == self._latest[0] else documents.read(self._blobs, ref.key, Checkpoint)
                )
            del self.checkpoints[page.place]
        return None
