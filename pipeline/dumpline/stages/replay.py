"""Bringing the rules' checkpoints up to date with a run's pages, a bounded number of pages at a time."""

import contextlib
from collections.abc import Callable, Sequence
from itertools import pairwise

from dumpline.diagnosis.reader import Reader
from dumpline.diagnosis.runner import Checkpoint, rules_digest, run_page
from dumpline.errors import StoreError
from dumpline.model.codec import digest
from dumpline.results import documents
from dumpline.results.manifest import CheckpointRef, PageRef
from dumpline.results.snapshot import Snapshot, read_page, read_roster
from dumpline.stages.index_writer import follows

MAX_PAGES = 8
"""That one job runs the rules over."""


class Replay:
    def __init__(self, snapshot: Snapshot, write: Callable[[str, object], str]) -> None:
        manifest = snapshot.manifest
        self._blobs, self._write, self._reader = snapshot.blobs, write, Reader(snapshot.blobs, snapshot.keys)
        self._ranks = {ref.attempt.name: read_roster(self._blobs, ref.roster).all_ranks for ref in manifest.attempts}
        self._checkpoints = dict(manifest.diagnosed.checkpoints)
        self.made: dict[str, CheckpointRef] = {}
        self.frontier: tuple[str, int] | None = None
        """Where it had to stop."""
        self._rules, self._budget = rules_digest(), MAX_PAGES
        self._latest: tuple[str, Checkpoint] = "", Checkpoint()

    def inputs(self, pages: Sequence[PageRef]) -> str | None:
        """A digest of these consecutive pages. None unless the rules have been run over them all."""
        current, inputs = self._current(pages)
        return inputs if current == len(pages) else None

    def after(self, pages: Sequence[PageRef]) -> Checkpoint | None:
        """The rules' state after these consecutive pages. None if this job may not run the rest of them."""
        regrouped = self._regrouped(pages)
        while True:
            at, inputs = self._current(pages)
            if (before := self._load(pages[at - 1]) if at else Checkpoint()) is None:
                continue
            if at == len(pages):
                return before
            if not self._budget or pages[at].height:  # the next commit opens that volume
                self.frontier = pages[at].attempt, pages[at].first
                return None
            self._run(pages[at], follows(inputs, regrouped[at]), before, regrouped[at])

    def _current(self, pages: Sequence[PageRef]) -> tuple[int, str]:
        """How many of the pages, from the first on, have a checkpoint that holds, and the digest of those."""
        inputs = ""
        for at, (page, regrouped) in enumerate(zip(pages, self._regrouped(pages), strict=True)):
            ref = self._checkpoints.get(page.place)
            if not ref or (ref.page, ref.before, ref.rules) != (page.key, follows(inputs, regrouped), self._rules):
                return at, inputs
            inputs = ref.inputs
        return len(pages), inputs

    def _regrouped(self, pages: Sequence[PageRef]) -> list[bool]:
        """For each page, True if the job has other ranks than in the page before."""
        ranks = [self._ranks[page.attempt] for page in pages]
        return [one is not other and one != other for one, other in pairwise([*ranks[:1], *ranks])]

    def _run(self, page: PageRef, lineage: str, before: Checkpoint, regrouped: bool) -> None:
        self._budget -= 1
        last, ref, inputs = self._load(page), self._checkpoints.get(page.place), digest(lineage, page.key)
        is_unchanged = bool(ref and ref.inputs == inputs)
        steps = read_page(self._blobs, page.key)
        after = run_page(steps, before, last or Checkpoint(), self._reader, unchanged=is_unchanged, regrouped=regrouped)
        self._latest = self._write("checkpoint", after), after
        made = CheckpointRef(self._latest[0], page.key, lineage, inputs, self._rules)
        self._checkpoints[page.place] = self.made[page.place] = made

    def _load(self, page: PageRef) -> Checkpoint | None:
        """One that is lost or damaged is forgotten, and so made again."""
        if ref := self._checkpoints.get(page.place):
            with contextlib.suppress(StoreError):
                return (
                    self._latest[1] if ref.key == self._latest[0] else documents.read(self._blobs, ref.key, Checkpoint)
                )
            del self._checkpoints[page.place]
        return None
