"""What a producer knows the run to hold: its attempts, their ranks, and the steps of the producer's own ranks."""

import time
from collections.abc import Collection, Iterable

from dumpline.blobs.contract import Blobs
from dumpline.errors import MissingObject
from dumpline.formats.contract import FoundStep
from dumpline.model.spans import Spans, holds, united
from dumpline.model.tags import Tag, merged_tags
from dumpline.results.attempts import Attempt, in_order, lineage
from dumpline.results.descriptors import Descriptor, read_descriptor
from dumpline.results.latest import announced, latest
from dumpline.results.layout import Keys
from dumpline.results.manifest import PageRef
from dumpline.results.records import Catalog, Rank, RankStep, Roster
from dumpline.results.revision import Revision
from dumpline.submit.jobs import digest_of


class Holdings:
    """An attempt goes by its name here. Earlier editions are left out, since nothing is ever sent to one."""

    def __init__(self, blobs: Blobs, keys: Keys) -> None:
        self._blobs, self._keys = blobs, keys
        self.catalog = Catalog()
        self.tags: dict[str, Tag] = {}
        self.attempts: list[Attempt] = []
        """In order."""
        self._rosters: dict[str, Roster] = {}
        self._steps: dict[int, dict[str, dict[int, RankStep]]] = {}
        self._listed: dict[tuple[int, str], RankStep] = {}
        self.light: dict[tuple[str, int], Spans] = {}
        """By attempt and rank."""
        self.unsent: dict[int, Descriptor] = {}
        """By stamp, those of the parts that wait for their batch."""
        self._stamp = 0
        self.is_fresh = False

    def knows(self, rank: int) -> bool:
        return rank in self._steps

    def refresh(self) -> None:
        """Learns of the attempts that other producers have added, unless it has in this scan."""
        if not self.is_fresh:
            self.recall(())

    def recall(self, ranks: Collection[int]) -> None:
        """Reads the attempts again, and the steps of those ranks that are new to it."""
        wanted = set(ranks) - self._steps.keys()

        def has_wanted(ref: PageRef) -> bool:
            return bool(ref.tally.parts) and any(holds(own, rank) for own, _ in ref.tally.coverage for rank in wanted)

        def read(revision: Revision) -> tuple[Revision, dict[str, Roster], list[RankStep]]:
            rosters = {each.name: revision.roster(each.name) for each in revision.attempts if not each.edition}
            entries = revision.rank_steps(has_wanted) if wanted else ()
            return revision, rosters, [each for each in entries if each.rank in wanted and each.attempt in rosters]

        revision, rosters, entries = announced(self._blobs, self._keys, read, wanted)
        if not all(version.measured for entry in entries for version in entry.versions):  # their results may be waiting
            revision, rosters, entries = latest(self._blobs, self._keys, read)
        self.catalog, self.is_fresh = revision.catalog, True
        self.tags = merged_tags(self.tags, revision.tags)
        self.add_attempts(revision.attempts)
        for name, stored in rosters.items():
            own = self.roster(name)
            own.ranks |= {at: rank for at, rank in stored.ranks.items() if rank.stamp > own.ranks.get(at, rank).stamp}
            own.ranks, own.expected = stored.ranks | own.ranks, own.expected or stored.expected
        self._steps |= {rank: {} for rank in wanted}
        for entry in entries:
            self.put(entry)
        for name in rosters:
            for held, steps in (pair for ref in revision.stored(name).refs for pair in ref.tally.light):
                for rank in (rank for rank in wanted if holds(held, rank)):
                    self.light[name, rank] = united([*self.light.get((name, rank), ()), *steps])
        stamps = [rank.stamp for roster in rosters.values() for rank in roster.ranks.values()]
        stamps += [entry.versions[-1].stamp for entry in entries]
        self._stamp = max(self._stamp, self.catalog.reopened, *stamps)

    def add_attempts(self, attempts: Iterable[Attempt]) -> None:
        known = {attempt.name: attempt for attempt in self.attempts}
        known |= {each.name: known.get(each.name, each).joined(each) for each in attempts if not each.edition}
        self.attempts = in_order(known.values())

    def attempt(self, name: str) -> Attempt | None:
        return next((attempt for attempt in self.attempts if attempt.name == name), None)

    def roster(self, name: str) -> Roster:
        return self._rosters.setdefault(name, Roster())

    def steps(self, name: str, rank: int) -> dict[int, RankStep]:
        return self._steps[rank].get(name, {})

    def put(self, entry: RankStep) -> None:
        if not entry.parts:
            return
        self._steps[entry.rank].setdefault(entry.attempt, {})[entry.step] = entry
        self._listed |= {(entry.rank, each.listing or each.digest): entry for each in entry.versions}
        if (attempt := self.attempt(entry.attempt)) and not (attempt.stepped and attempt.first_step <= entry.step):
            self.add_attempts([attempt.with_step(entry.step)])

    def holder_of(self, rank: int, step: FoundStep) -> RankStep | None:
        """The step that has those very files, whatever its number or attempt."""
        return self._listed.get((rank, step.listing or step.digest)) or self._listed.get((rank, digest_of(step)))

    def entries(self, rank: int, step: int) -> list[RankStep]:
        """The latest attempt's first."""
        return [entry for each in reversed(self.attempts) if (entry := self.steps(each.name, rank).get(step))]

    def attempts_of(self, rank: int) -> list[Attempt]:
        own = self._steps.get(rank, {})
        return [each for each in self.attempts if each.name in own or rank in self.roster(each.name).ranks]

    def rank_at(self, rank: int, location: str) -> Rank | None:
        """Its record in the last attempt that had it in that folder."""
        records = (self.roster(each.name).ranks.get(rank) for each in reversed(self.attempts))
        return next((record for record in records if record and record.location == location), None)

    def ends(self) -> dict[str, int]:
        """For each attempt in the run's history, the step at which it was left."""
        return lineage(self.attempts)

    def history(self, rank: int) -> dict[int, RankStep]:
        ends = self.ends().items()
        return {step: entry for name, end in ends for step, entry in self.steps(name, rank).items() if step < end}

    def descriptors(self, entry: RankStep) -> list[Descriptor]:
        """Of all its versions, oldest first. One that a merge has dropped since is left out."""
        found = []
        for part in {(p.digest, p.stamp): p for each in entry.versions for p in each.parts}.values():
            try:
                found.append(self.unsent.get(part.stamp) or read_descriptor(self._blobs, self._keys, part))
            except MissingObject:
                continue
        return found

    def next_stamp(self) -> int:
        """Later than anything known, even where another host's clock ran ahead."""
        self._stamp = max(time.time_ns(), self._stamp + 1)
        return self._stamp
