"""A run's next revision: a snapshot with notes folded in. Their order and their repeats don't change the result."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from dumpline.blobs.packs import pruned_key
from dumpline.errors import MissingObject
from dumpline.model.codec import digest
from dumpline.model.spans import to_numbers, to_spans
from dumpline.model.tags import merged_tags
from dumpline.results.attempts import Attempt, in_order
from dumpline.results.checks import Check, Linked
from dumpline.results.descriptors import read_batch
from dumpline.results.diagnoses import with_diagnoses
from dumpline.results.inbox import Notes
from dumpline.results.manifest import PageRef
from dumpline.results.notes import Announcement, Measured, Merged, Window
from dumpline.results.records import Catalog, Closed, Indexed, Page, Part, RankStep, Roster, Summary
from dumpline.results.snapshot import Snapshot, read_page, read_roster
from dumpline.results.volumes import Pages


class Revision:
    """An attempt goes by its name here, and a page by its number among the attempt's own."""

    def __init__(self, snapshot: Snapshot, notes: Notes, ranks: Collection[int] | None = None) -> None:
        """With `ranks`, the steps of others are left out."""
        self.snapshot, self._keys, self._ranks = snapshot, snapshot.keys, ranks
        diagnoses = [outcome.diagnosis for outcome in notes.outcomes if outcome.diagnosis]
        self.diagnosed = with_diagnoses(snapshot.manifest, diagnoses)
        """The snapshot's manifest, with the newest findings."""
        self.diagnosis_keys = {key for diagnosis in diagnoses for key in diagnosis.written}
        self.has_news = bool(notes.announcements or notes.windows) or not all(
            note.diagnosis or note.compacted for note in notes.outcomes
        )
        self.has_new_steps = any(note.steps for note in notes.announcements)
        self.may_change_tiles = bool(notes.announcements) or not all(note.diagnosis for note in notes.outcomes)
        self.tags = merged_tags(snapshot.manifest.tags, *(note.tags for note in notes.announcements))
        old = snapshot.catalog
        self.catalog: Catalog = replace(old, graphs=dict(old.graphs), watchpoints=dict(old.watchpoints))
        self.refs = {ref.attempt.name: ref for ref in self.diagnosed.attempts}
        self._stored = {name: Pages(snapshot.blobs, refs) for name, refs in snapshot.manifest.own_pages.items()}
        self._attempts = {name: ref.attempt for name, ref in self.refs.items()}
        self.rosters: dict[str, Roster] = {}
        self.changed: dict[str, dict[int, Page]] = {}
        """Like `rosters`, it has only those that a note has touched."""
        self.windows = notes.windows
        self.totalled: dict[str, set[int]] = {}
        """The steps whose totals may have changed."""
        self._loosened: dict[str, None] = {}
        """The batches that have lost a member."""
        self.rechecked: set[str] = set()
        self.outdated: dict[str, set[int]] = {}
        """For an earlier edition, the steps that it has just gained."""
        self.retired: set[str] = set()
        self.compacted = [each.compacted for each in notes.outcomes if each.compacted]
        for attempt in filter(None, (announcement.attempt for announcement in notes.announcements)):
            self._attempts[attempt.name] = self._attempts.get(attempt.name, attempt).joined(attempt)
        for announcement in notes.announcements:
            self._announce(announcement)
        for window in notes.windows:
            self._lit(window)
        for outcome in notes.outcomes:
            if outcome.indexed:
                self._indexed(outcome.indexed)
            for measured in filter(None, [outcome.measured, *outcome.batch]):
                self._measured(outcome.attempt, measured)
            if outcome.merged:
                self._merged(outcome.attempt, outcome.merged)
            if outcome.closed:
                self._closed(outcome.attempt, outcome.closed)
            if outcome.linked:
                self._linked(outcome.attempt, outcome.linked)
        for batch in self._loosened:
            self._release_batch(batch)
        groups, memories = self.catalog.groups, self.catalog.memories
        self.retired.update(each.key for each in memories if each.group not in groups)
        self.catalog.memories = [each for each in memories if each.group in groups]

    @property
    def attempts(self) -> list[Attempt]:
        return in_order(self._attempts.values())

    def roster(self, name: str) -> Roster:
        ref = self.refs.get(name)
        return self.rosters.get(name) or read_roster(self.snapshot.blobs, ref.roster if ref else "")

    def stored(self, name: str) -> Pages:
        return self._stored.get(name) or Pages(self.snapshot.blobs, [])

    def page(self, name: str, number: int) -> Page:
        return self.changed.get(name, {}).get(number) or self.stored_page(name, number)

    def stored_page(self, name: str, number: int) -> Page:
        return read_page(self.snapshot.blobs, pages[number].key) if (pages := self.stored(name)) else Page()

    def pages(self, test: Callable[[PageRef], object] = lambda ref: ref.tally.parts) -> Iterator[tuple[str, int]]:
        """The name and number of each that a note has changed, or that passes the test as it is stored.

        The last come first, since a live run soon replaces them.
        """
        for name in (attempt.name for attempt in reversed(self.attempts)):
            numbers = {*self.changed.get(name, ()), *(number for number, _ in self.stored(name).where(test))}
            yield from ((name, number) for number in sorted(numbers, reverse=True))

    def rank_steps(self, test: Callable[[PageRef], object] = lambda ref: ref.tally.parts) -> Iterator[RankStep]:
        """Those in such pages of all attempts, in no order."""
        for name, number in self.pages(test):
            yield from (entry for ranks in self.page(name, number).steps.values() for entry in ranks.values())

    def entry(self, name: str, step: int, rank: int) -> RankStep | None:
        return self.page(name, self._number(name, step)).steps.get(step, {}).get(rank)

    def _number(self, name: str, step: int) -> int:
        return self.stored(name).number_of(step)

    def _edit(self, name: str, step: int) -> Page:
        number, changed = self._number(name, step), self.changed.setdefault(name, {})
        if number not in changed:
            old = self.stored_page(name, number)
            steps = {at: dict(ranks) for at, ranks in old.steps.items()}
            checks = {at: list(each) for at, each in old.checks.items()}
            changed[number] = replace(old, steps=steps, closed=dict(old.closed), checks=checks)
        return changed[number]

    def _edit_roster(self, name: str) -> Roster:
        self._attempts.setdefault(name, Attempt(name))
        if name not in self.rosters:
            old = self.roster(name)
            self.rosters[name] = Roster(dict(old.ranks), old.expected)
        return self.rosters[name]

    def _put(self, entry: RankStep) -> None:
        self._stepped(entry.attempt, entry.step)
        page = self._edit(entry.attempt, entry.step)
        if any(summary.totals or summary.point for summary in entry.summaries):
            self.totalled.setdefault(entry.attempt, set()).add(entry.step)
        ranks = page.steps.setdefault(entry.step, {})
        old, ranks[entry.rank] = ranks.get(entry.rank), entry
        if (not old or old.stamp != entry.stamp) and (closed := page.closed.pop(entry.step, None)):
            self.retired.add(self._keys.agreement(closed.step, closed.digest))

    def _announce(self, note: Announcement) -> None:
        catalog = self.catalog
        if note.expected:
            roster = self._edit_roster(note.attempt.name if note.attempt else "")
            roster.expected = to_spans({*to_numbers(roster.expected), *to_numbers(note.expected)})
        if note.finishes:
            catalog.finished = max(catalog.finished, note.stamp)
        if note.reopens:
            catalog.reopened = max(catalog.reopened, note.stamp)
        for watched in note.watchpoints:
            if watched.name not in catalog.watchpoints or watched.stamp > catalog.watchpoints[watched.name].stamp:
                catalog.watchpoints[watched.name] = watched
        if note.ignore:
            catalog.ignore = max(catalog.ignore, note.ignore)
        self.rechecked.update(note.recheck)
        for rank in note.ranks:
            ranks = self._edit_roster(rank.attempt).ranks
            if rank.rank not in ranks or rank.stamp > ranks[rank.rank].stamp:
                ranks[rank.rank] = rank
            if rank.rotated:  # its steps count, though the run never had them
                self._stepped(rank.attempt, rank.rotated[0][0])
        for entry in note.steps:
            if self._ranks is None or entry.rank in self._ranks:
                self._offered(entry)
            else:
                self._stepped(entry.attempt, entry.step)

    def _stepped(self, name: str, step: int) -> None:
        attempt = self._attempts.get(name, Attempt(name))
        if not attempt.stepped or step < attempt.first_step:
            self._attempts[name] = attempt.with_step(step)

    def _lit(self, window: Window) -> None:
        """The writer of the pages puts its rows in their sheets."""
        name, steps = window.attempt, set(window.steps)
        self._stepped(name, min(steps))
        self.totalled.setdefault(name, set()).update(steps)
        for step in steps:
            self._edit(name, step)

    def _offered(self, new: RankStep) -> None:
        """Rows that were measured stay in place until a merge job has held the new ones against them."""
        old = self.entry(new.attempt, new.step, new.rank)
        if not new.parts or (old and new.stamp <= old.versions[-1].stamp):
            self._release(new, new.parts)
            return
        known = {_key(part): part for version in (old.versions if old else ()) for part in version.parts}
        new = replace(new, parts=[known.get(_key(part), part) for part in new.parts])
        if old and old.parts and (old.rows or old.pending or not old.measured):
            self._put(replace(old, pending=[*old.pending, new]))
        else:
            self._put(new)
            self._release(new, known.values())

    def _indexed(self, new: Indexed) -> None:
        old = self.catalog.graphs.get(new.hash)
        if old is None or old.retry or (not new.retry and new.nodes >= old.nodes):
            self.catalog.graphs[new.hash] = new

    def _measured(self, name: str, note: Measured) -> None:
        def with_result(version: RankStep) -> RankStep:
            return replace(version, parts=[note.part if _improves(note.part, old) else old for old in version.parts])

        if entry := self.entry(name, note.step, note.rank):
            self._put(replace(with_result(entry), pending=list(map(with_result, entry.pending))))
        self._release(RankStep(note.rank, note.step, 0, attempt=name), [note.part])

    def _merged(self, name: str, note: Merged) -> None:
        old = self.entry(name, note.step, note.rank)
        if not old or not old.pending or old.pending[0].stamp != note.stamp:
            self._release(RankStep(note.rank, note.step, 0, attempt=name), note.parts)
            return
        new, *later = old.pending
        if note.parts != new.parts:  # some of the old rows stay, and need their graphs
            new = replace(new, graphs=new.graphs | old.graphs, location=old.location, folders=old.folders)
        self._put(replace(new, parts=note.parts, pending=later))
        if note.changed:
            self._outdate(replace(old, pending=[]))
        self._release(old, [*old.parts, *old.pending[0].parts])

    def _outdate(self, entry: RankStep) -> None:
        """Keeps it in the first edition of its attempt that has room for it."""
        attempt = self._attempts[entry.attempt]
        editions = (replace(attempt, edition=at, first_step=entry.step, afresh=False) for at in itertools.count(1))
        edition = next(each for each in editions if not self.entry(each.name, entry.step, entry.rank))
        self._attempts.setdefault(edition.name, edition)
        if rank := self.roster(entry.attempt).ranks.get(entry.rank):
            self._edit_roster(edition.name).ranks[entry.rank] = replace(rank, attempt=edition.name, problems=[])
        self._put(replace(entry, attempt=edition.name))
        self.outdated.setdefault(edition.name, set()).add(entry.step)

    def _closed(self, name: str, new: Closed) -> None:
        page = self.page(name, self._number(name, new.step))
        old = page.closed.get(new.step)
        if new.digest != closing_digest(page.steps.get(new.step, {})):
            if not old or old.digest != new.digest:
                self.retired.add(self._keys.agreement(new.step, new.digest))
            return
        if old and old.digest != new.digest:
            self.retired.add(self._keys.agreement(old.step, old.digest))
        elif old and new.failure and not old.failure:
            return
        self._edit(name, new.step).closed[new.step] = new

    def _linked(self, name: str, note: Linked) -> None:
        for new in note.checks:
            checks, asked = self._edit(name, new.step).checks.get(new.step, []), (new.place, new.revision)
            at = next((at for at, old in enumerate(checks) if (old.place, old.revision) == asked), None)
            if at is None:
                if all((old.place, old.stored.revision) != asked for old in checks):
                    self.retired.add(self._keys.hits(new))
            elif checks[at].is_open:
                checks[at] = self._checked(checks[at], new)
        if memory := note.memory:
            memories = self.catalog.memories
            held = next((each for each in memories if each.owner == memory.owner), None)
            if (held.key if held else "") == note.replaces:
                self.catalog.memories = [*(each for each in memories if each is not held), memory]
                self.retired.update(filter(None, [note.replaces]))
            elif held != memory:
                self.retired.add(memory.key)

    def _checked(self, asked: Check, new: Check) -> Check:
        if not asked.earlier or not new.result or new.result.failure:
            return replace(new, earlier=asked.earlier)
        is_less, new = new.result.falls_short_of(asked.earlier[1]), replace(new, earlier=None)
        kept, dropped = (asked.stored, new) if is_less else (new, asked.stored)
        self.retired.add(self._keys.hits(dropped))
        return kept

    def _release(self, place: RankStep, parts: Iterable[Part]) -> None:
        """Retires the objects of those parts that no version or edition of the rank's step names."""
        named = self._named(place.attempt, place.step, place.rank)
        for part in parts:
            if _key(part) not in named:
                self.retired.add(self._keys.segment(place.step, place.rank, replace(part, summary=None)))
            if {(part.digest, part.stamp, False), (part.digest, part.stamp, True)} & named:
                continue
            if part.batch:
                self._loosened[part.batch] = None
            else:
                pack = self._keys.pack(part.digest, part.stamp)
                self.retired.update((self._keys.descriptor(part.digest, part.stamp), pack, pruned_key(pack)))

    def _release_batch(self, name: str) -> None:
        """Its objects stay while any member is named."""
        try:
            batch = read_batch(self.snapshot.blobs, self._keys, name)
        except MissingObject:  # it was retired before
            return
        for member in batch.members:
            named = self._named(batch.attempt, member.step, member.rank)
            if (member.digest, member.stamp) in {key[:2] for key in named}:
                return
        packs = (key for pack in batch.packs.values() for key in (pack.key, pruned_key(pack.key)))
        self.retired.update((self._keys.batch_descriptor(name), self._keys.batch_segment(name), *packs))

    def _named(self, name: str, step: int, rank: int) -> set[tuple[str, int, bool]]:
        attempt = self._attempts.get(name)
        names = [name for name, each in self._attempts.items() if attempt and each.id == attempt.id]
        entries = filter(None, (self.entry(name, step, rank) for name in names))
        return {_key(part) for entry in entries for version in entry.versions for part in version.parts}


def closing_digest(ranks: dict[int, RankStep]) -> str:
    """Of everything that comparing a step's ranks reads."""
    return digest(*(f"{each.identity}{each.stamp}{each.attempt}" for _, each in sorted(ranks.items())))


def _key(part: Part) -> tuple[str, int, bool]:
    return part.digest, part.stamp, part.trimmed


def _improves(new: Part, old: Part) -> bool:
    """A job that ran again may have found its files gone, or have been given up."""
    if _key(new) != _key(old) or not new.summary:
        return False
    return not old.summary or _worth(new.summary) >= _worth(old.summary)


def _worth(summary: Summary) -> tuple[int, bool, bool, bool]:
    return summary.rows, not summary.retry, not summary.buried, not summary.in_batch
