"""A run's next revision: a snapshot with notes folded in. Their order and their repeats don't change the result."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from dumpline.blobs.contract import Blobs
from dumpline.blobs.packs import pruned_key
from dumpline.errors import MissingObject
from dumpline.model.codec import digest
from dumpline.model.spans import to_numbers, to_spans
from dumpline.results.checks import Linked
from dumpline.results.inbox import Notes, collect
from dumpline.results.layout import Keys
from dumpline.results.records import Announcement, Catalog, Closed, Indexed, Measured, Page, Part, RankStep
from dumpline.results.snapshot import Snapshot, consistently

T = TypeVar("T")


class Revision:
    def __init__(self, snapshot: Snapshot, notes: Notes) -> None:
        self.snapshot = snapshot
        old = snapshot.catalog
        self.catalog: Catalog = replace(
            old, ranks=dict(old.ranks), graphs=dict(old.graphs), watchpoints=dict(old.watchpoints)
        )
        self.changed: dict[int, Page] = {}
        """By the page's number in the snapshot."""
        self.retired: set[str] = set()
        self.compacted = [each.compacted for each in notes.outcomes if each.compacted]
        for announcement in notes.announcements:
            self._announce(announcement)
        for outcome in notes.outcomes:
            if outcome.indexed:
                self._indexed(outcome.indexed)
            if outcome.measured:
                self._measured(outcome.measured)
            if outcome.closed:
                self._closed(outcome.closed)
            if outcome.linked:
                self._linked(outcome.linked)
        groups, memories = self.catalog.groups, self.catalog.memories
        self.retired.update(each.key for each in memories if each.group not in groups)
        self.catalog.memories = [each for each in memories if each.group in groups]

    @property
    def page_count(self) -> int:
        return max(len(self.snapshot.manifest.pages), len(self.changed))

    def page(self, number: int) -> Page:
        return self.changed.get(number) or self.snapshot.page(number)

    def rank_steps(self) -> Iterator[RankStep]:
        for number in range(self.page_count):
            yield from (each for ranks in self.page(number).steps.values() for each in ranks.values())

    def _edit(self, step: int) -> Page:
        number = self.snapshot.page_number(step)
        if number not in self.changed:
            old = self.snapshot.page(number)
            steps = {at: dict(ranks) for at, ranks in old.steps.items()}
            self.changed[number] = Page(steps, dict(old.closed), {at: list(each) for at, each in old.checks.items()})
        return self.changed[number]

    def _announce(self, note: Announcement) -> None:
        catalog = self.catalog
        if note.stamp > catalog.replaced:
            expected = set(to_numbers(note.expected))
            if note.replaces:
                catalog.replaced = note.stamp
                catalog.ranks = {at: each for at, each in catalog.ranks.items() if at in expected}
            else:
                expected.update(to_numbers(catalog.expected))
            catalog.expected = to_spans(expected)
        if note.finishes:
            catalog.finished = max(catalog.finished, note.stamp)
        if note.reopens:
            catalog.reopened = max(catalog.reopened, note.stamp)
        for watched in note.watchpoints:
            if watched.name not in catalog.watchpoints or watched.stamp > catalog.watchpoints[watched.name].stamp:
                catalog.watchpoints[watched.name] = watched
        for rank in note.ranks:
            if rank.rank not in catalog.ranks or rank.stamp > catalog.ranks[rank.rank].stamp:
                catalog.ranks[rank.rank] = rank
        for new in note.steps:
            page = self._edit(new.step)
            ranks = page.steps.setdefault(new.step, {})
            old = ranks.get(new.rank)
            if old and new.stamp <= old.stamp:
                continue
            if closed := page.closed.pop(new.step, None):  # with one rank left, no other would take its place
                self.retired.add(self.snapshot.keys.agreement(closed.step, closed.digest))
            kept = {(part.digest, part.stamp): part for part in old.parts} if old else {}
            ranks[new.rank] = replace(new, parts=[kept.pop((part.digest, part.stamp), part) for part in new.parts])
            for part in kept.values():
                self._retire(new.step, new.rank, part)

    def _indexed(self, new: Indexed) -> None:
        old = self.catalog.graphs.get(new.hash)
        if old is None or old.retry or not new.retry:
            self.catalog.graphs[new.hash] = new

    def _measured(self, note: Measured) -> None:
        ranks, new = self._edit(note.step).steps.get(note.step, {}), note.part
        entry = ranks.get(note.rank) or RankStep(note.rank, note.step, 0)
        for at, old in enumerate(entry.parts):
            if (old.digest, old.stamp) == (new.digest, new.stamp):
                if not (old.summary and new.summary and new.summary.buried and not old.summary.buried):
                    ranks[note.rank] = replace(entry, parts=[*entry.parts[:at], new, *entry.parts[at + 1 :]])
                return
        self._retire(note.step, note.rank, new)

    def _closed(self, new: Closed) -> None:
        page = self._edit(new.step)
        old = page.closed.get(new.step)
        if new.digest != closing_digest(page.steps.get(new.step, {})):
            if not old or old.digest != new.digest:
                self.retired.add(self.snapshot.keys.agreement(new.step, new.digest))
            return
        if old and old.digest != new.digest:
            self.retired.add(self.snapshot.keys.agreement(old.step, old.digest))
        elif old and new.failure and not old.failure:
            return
        page.closed[new.step] = new

    def _linked(self, note: Linked) -> None:
        for new in note.checks:
            checks, asked = self._edit(new.step).checks.get(new.step, []), (new.place, new.revision)
            at = next((at for at, old in enumerate(checks) if (old.place, old.revision) == asked), None)
            if at is None:
                self.retired.add(self.snapshot.keys.hits(new))
            elif checks[at].is_open or not new.is_open:
                checks[at] = new
        if memory := note.memory:
            memories = self.catalog.memories
            held = next((each for each in memories if (each.group, each.rank) == (memory.group, memory.rank)), None)
            if (held.key if held else "") == note.replaces:
                self.catalog.memories = [*(each for each in memories if each is not held), memory]
                self.retired.update(filter(None, [note.replaces]))
            elif held != memory:
                self.retired.add(memory.key)

    def _retire(self, step: int, rank: int, part: Part) -> None:
        keys = self.snapshot.keys
        self.retired.add(keys.segment(step, rank, part.digest, part.stamp))
        pack = keys.pack(part.digest, part.stamp)
        self.retired.update((keys.descriptor(part.digest, part.stamp), pack, pruned_key(pack)))


def latest(blobs: Blobs, keys: Keys, read: Callable[[Revision], T]) -> T:
    """`read` of all that the store knows of a run, the notes that wait in its inbox included."""
    while True:
        try:
            notes = collect(blobs, keys)  # first: a note that is gone by then is in the manifest
            break
        except MissingObject:
            continue
    return consistently(blobs, keys, lambda snapshot: read(Revision(snapshot, notes)))


def closing_digest(ranks: dict[int, RankStep]) -> str:
    """Of everything that comparing a step's ranks reads."""
    return digest(*(f"{each.identity}{each.stamp}" for _, each in sorted(ranks.items())))
