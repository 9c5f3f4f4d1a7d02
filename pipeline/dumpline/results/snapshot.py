"""One revision of a run: its manifest, and the immutable objects that the manifest names."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, Self, TypeVar

from dumpline.blobs.contract import Blobs
from dumpline.errors import BadArgument, MissingObject, RunNotFound, StoreError
from dumpline.model.spans import NEVER, describe, to_numbers
from dumpline.results import documents, format_1
from dumpline.results.attempts import lineage
from dumpline.results.checks import ALL_RANKS, Check
from dumpline.results.layout import Keys
from dumpline.results.manifest import Conclusion, Manifest, PageRef
from dumpline.results.records import Catalog, Page, Rank, RankStep, Roster
from dumpline.results.retrying import Tries
from dumpline.results.tiling import Lane, block_of
from dumpline.results.volumes import Pages

T = TypeVar("T")


class Snapshot:
    """It shows the run's history. Its pages, catalog and rosters are shared with other readers, and must not change."""

    def __init__(self, blobs: Blobs, keys: Keys) -> None:
        self.blobs, self.keys = blobs, keys
        try:
            self.stored = blobs.get(keys.manifest)
        except MissingObject:
            causes = "Was it deleted, or sent to another store?"
            raise RunNotFound(f"The run {keys.run} is not in the store {blobs.url}. {causes}") from None
        self.manifest = self.whole = parse_manifest(blobs, keys.manifest, self.stored)
        """`whole` stays as it is stored where `manifest` is narrowed to an attempt."""
        self.attempt: int | None = None
        """The number of the attempt to which it is narrowed."""
        self.pages = Pages(blobs, self.manifest.pages)

    @cached_property
    def catalog(self) -> Catalog:
        return _catalog(self.blobs, self.manifest.catalog) if self.manifest.catalog else Catalog()

    @cached_property
    def ranks(self) -> dict[int, Rank]:
        """Each as the last attempt in view that has a graph for it knew it."""
        shown, ranks = {page.attempt for page in self.manifest.pages}, dict[int, Rank]()
        last = len(self.whole.attempts) - 1 if self.attempt is None else self.attempt
        for number, ref in enumerate(self.whole.attempts):
            if number == last or ref.attempt.name in shown:
                own = read_roster(self.blobs, ref.roster).ranks
                ranks |= {at: rank for at, rank in own.items() if rank.graphs or at not in ranks}
        return ranks

    def of_attempt(self, number: int | None) -> Self:
        """That attempt's own steps, abandoned or not, with what the verdict says of it. None changes nothing."""
        attempts = self.whole.attempts
        if number is None or (number == 0 and len(attempts) < 2):
            return self
        if not 0 <= number < len(attempts):
            held = describe("attempt", [(0, max(0, len(attempts) - 1))])
            raise BadArgument(f"The run {self.whole.name!r} has no attempt {number}. It has {held}.")
        ref = attempts[number]
        if ref.conclusion:
            said = documents.read(self.blobs, ref.conclusion, Conclusion)
            fields: dict[str, Any] = {name: getattr(said, name) for name in Conclusion.__slots__}
            fields |= {"finished": True, "watchers": {}}
        else:
            fields = {"findings": [each for each in self.whole.findings if not each.evidence.get("abandoned")]}
        return self._narrowed(number, self.whole.own_pages[ref.attempt.name], fields)

    def titled(self) -> Self:
        """With its attempt in its name, to tell it from another view of the run."""
        if self.attempt is None:
            return self
        view = copy.copy(self)
        view.manifest = replace(self.manifest, name=f"{self.whole.name} (attempt {self.attempt})")
        return view

    def up_to(self, name: str) -> Self:
        """The history as it stood with that attempt, which is what its stages read."""
        attempts, own = [ref.attempt for ref in self.whole.attempts], self.whole.own_pages
        number = next((at for at, attempt in enumerate(attempts) if attempt.name == name), None)
        if number is None:
            return self._narrowed(None, [], {})
        ends = lineage(attempts[: number + 1])
        return self._narrowed(number, [page for at, end in ends.items() for page in own[at] if page.first < end], {})

    def page(self, number: int) -> Page:
        return read_page(self.blobs, self.pages[number].key) if self.pages else Page()

    def page_at(self, step: int) -> Page:
        return self.page(self.pages.number_of(step))

    def ranks_at(self, step: int) -> list[RankStep]:
        ranks = self.page_at(step).steps.get(step, {})
        return [ranks[rank] for rank in sorted(ranks) if ranks[rank].parts]

    def entry(self, step: int, rank: int) -> RankStep:
        return self.page_at(step).steps[step][rank]

    def rank_steps(self, rank: int | None = None, *, non_finite: bool = False) -> Iterator[RankStep]:
        """By step, then rank. With `non_finite`, pages that have no NaN or Inf are passed over."""
        # The last page is the one that a live run keeps replacing, so it is read while this revision is fresh.
        numbers = [
            at for at, _ in self.pages.where(lambda ref: ref.tally.non_finite if non_finite else ref.tally.parts)
        ]
        last = self.page(numbers[-1]) if numbers else Page()
        for number in numbers:
            page = last if number == numbers[-1] else self.page(number)
            for _, ranks in sorted(page.steps.items()):
                yield from (each for at, each in sorted(ranks.items()) if each.parts and rank in (None, at))

    def checks(self, start: int = 0) -> Iterator[Check]:
        """From that step on, in order."""
        for number, _ in self.pages.with_parts(start, NEVER) if self.catalog.groups else ():
            for step, checks in sorted(self.page(number).checks.items()):
                yield from checks if step >= start else ()

    def _narrowed(self, number: int | None, pages: list[PageRef], fields: dict[str, Any]) -> Self:
        view = copy.copy(self)
        vars(view).pop("ranks", None)
        lanes = self.whole.lanes if pages == self.whole.pages else _untiled(pages)
        view.manifest, view.attempt = replace(self.whole, pages=pages, lanes=lanes, **fields), number
        view.pages = Pages(self.blobs, pages)
        return view


def consistently(blobs: Blobs, keys: Keys, read: Callable[[Snapshot], T]) -> T:
    """`read` of one revision. A writer deletes what it replaces, so a reader that finds a gap begins again."""
    snapshot, tries = Snapshot(blobs, keys), Tries(blobs, "read a run that keeps changing")
    while True:
        try:
            return read(snapshot)
        except MissingObject:
            before, snapshot = snapshot, Snapshot(blobs, keys)
            if snapshot.stored == before.stored:
                raise
            tries.failed()


def parse_manifest(blobs: Blobs, key: str, stored: bytes) -> Manifest:
    try:
        return documents.parse(blobs, key, Manifest, stored)
    except StoreError:
        if manifest := format_1.upgraded(stored):
            return manifest
        raise


@lru_cache(maxsize=8)
def read_page(blobs: Blobs, key: str) -> Page:
    return documents.read(blobs, key, Page)


@lru_cache(maxsize=16)
def read_roster(blobs: Blobs, key: str) -> Roster:
    return documents.read(blobs, key, Roster) if key else Roster()


@lru_cache(maxsize=8)
def _catalog(blobs: Blobs, key: str) -> Catalog:
    return documents.read(blobs, key, Catalog)


def _untiled(pages: list[PageRef]) -> list[Lane]:
    """Tiles are made only of the run's history, so any other steps are read from their own objects."""
    blocks = sorted({block_of(rank) for page in pages for rank in to_numbers(page.tally.measured[0])})
    last = max((page.tally.last_step for page in pages), default=0)
    hits = [Lane("hits", block, last) for block in (block_of(ALL_RANKS), *blocks)]
    return hits + [Lane("rows", block, last) for block in blocks]
