"""One revision of a run: its manifest, and the immutable objects that the manifest names."""

import bisect
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import TypeVar

from dumpline.blobs.contract import Blobs
from dumpline.errors import MissingObject, RunNotFound
from dumpline.results import documents
from dumpline.results.checks import Check
from dumpline.results.layout import Keys
from dumpline.results.records import Catalog, Manifest, Page, RankStep

T = TypeVar("T")


class Snapshot:
    """Its pages and catalog are shared with other readers, and must not be changed."""

    def __init__(self, blobs: Blobs, keys: Keys) -> None:
        self.blobs, self.keys = blobs, keys
        try:
            self.stored = blobs.get(keys.manifest)
        except MissingObject:
            causes = "Was it deleted, or sent to another store?"
            raise RunNotFound(f"The run {keys.run} is not in the store {blobs.url}. {causes}") from None
        self.manifest = documents.parse(blobs, keys.manifest, Manifest, self.stored)
        self._firsts = [page.first for page in self.manifest.pages]

    @cached_property
    def catalog(self) -> Catalog:
        return _catalog(self.blobs, self.manifest.catalog) if self.manifest.catalog else Catalog()

    def page(self, number: int) -> Page:
        return read_page(self.blobs, self.manifest.pages[number].key) if self.manifest.pages else Page()

    def page_number(self, step: int) -> int:
        return max(0, bisect.bisect_right(self._firsts, step) - 1)

    def ranks_at(self, step: int) -> list[RankStep]:
        ranks = self.page(self.page_number(step)).steps.get(step, {})
        return [ranks[rank] for rank in sorted(ranks) if ranks[rank].parts]

    def entry(self, step: int, rank: int) -> RankStep:
        return self.page(self.page_number(step)).steps[step][rank]

    def rank_steps(self, rank: int | None = None, *, non_finite: bool = False) -> Iterator[RankStep]:
        """By step, then rank. With `non_finite`, pages that have no NaN or Inf are passed over."""
        # The last page is the one that a live run keeps replacing, so it is read while this revision is fresh.
        numbers = [at for at, ref in enumerate(self.manifest.pages) if ref.tally.non_finite or not non_finite]
        last = self.page(numbers[-1]) if numbers else Page()
        for number in numbers:
            page = last if number == numbers[-1] else self.page(number)
            for _, ranks in sorted(page.steps.items()):
                yield from (each for at, each in sorted(ranks.items()) if each.parts and rank in (None, at))

    def checks(self, start: int = 0) -> Iterator[Check]:
        """From that step on, in order."""
        for number in range(self.page_number(start), len(self._firsts)) if self.catalog.groups else ():
            for step, checks in sorted(self.page(number).checks.items()):
                yield from checks if step >= start else ()


def consistently(blobs: Blobs, keys: Keys, read: Callable[[Snapshot], T]) -> T:
    """`read` of one revision. A writer deletes what it replaces, so a reader that finds a gap begins again."""
    snapshot = Snapshot(blobs, keys)
    while True:
        try:
            return read(snapshot)
        except MissingObject:
            before, snapshot = snapshot, Snapshot(blobs, keys)
            if snapshot.stored == before.stored:
                raise


@lru_cache(maxsize=16)
def read_page(blobs: Blobs, key: str) -> Page:
    return documents.read(blobs, key, Page)


@lru_cache(maxsize=8)
def _catalog(blobs: Blobs, key: str) -> Catalog:
    return documents.read(blobs, key, Catalog)
