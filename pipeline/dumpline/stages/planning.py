"""The checks that a run's watchpoints call for. They stand in its pages, with no result until a link job gives one."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from dumpline.model.codec import digest
from dumpline.results.checks import ALL_RANKS, Check, Reach
from dumpline.results.records import Catalog, Page, RankStep
from dumpline.results.revision import closing_digest
from dumpline.results.tallies import Quorum


@dataclass(frozen=True, slots=True)
class Trail:
    """A rank's steps so far. A digest is None while a step that it covers is not measured."""

    step: int | None = None
    last: str | None = ""
    whole: str | None = ""


@dataclass(slots=True)
class Plan:
    """The state of a fold over steps in order."""

    trails: dict[int, Trail] = field(default_factory=dict)

    def fold(
        self, page: Page, catalog: Catalog, quorum: Quorum, revision: int, rechecked: Collection[str], attempt: str
    ) -> dict[int, list[Check]]:
        """The page's checks by step. Those that read the same as before keep their results."""

        def check(old: Check | None, new: Check) -> Check:
            if old is None:
                return replace(new, attempt=attempt)
            lacking = old.group in rechecked and old.result and (old.result.lost or old.result.failure)
            return old.again(new.digest, revision, new.previous) if lacking or old.digest != new.digest else old

        groups, checks = catalog.groups, {}
        for step, ranks in sorted(page.steps.items()) if groups else ():
            entries = [each for _, each in sorted(ranks.items()) if each.parts]
            reads = [(entry.rank, self.trails.get(entry.rank, Trail()).step, self._advance(entry)) for entry in entries]
            if len(entries) >= quorum.awaited and all(each.measured for each in entries):
                reads.append((ALL_RANKS, None, {"ranks": closing_digest(ranks)}))
            old = {each.place: each for each in page.checks.get(step, ())}
            checks[step] = [
                check(old.pop((group, rank), None), Check(group, step, rank, digests[reach], revision, previous))
                for rank, previous, digests in reads
                for group, reach in groups.items()
                if reach in digests
            ]
            # While an earlier step is being measured, a result that may not be had again must wait for it.
            checks[step] += [each for each in old.values() if groups.get(each.group) == "values" and each.stored.result]
        return {step: each for step, each in checks.items() if each}

    def _advance(self, entry: RankStep) -> dict[Reach, str]:
        """For each kind of group that can be checked at this entry, a digest of what it reads."""
        before = self.trails.get(entry.rank, Trail())
        if not entry.measured:
            self.trails[entry.rank] = Trail(entry.step, None, None)
            return {}
        if not entry.rows:
            return {}
        own = digest(entry.step, entry.identity)
        whole = None if before.whole is None else digest(before.whole, own)
        self.trails[entry.rank] = Trail(entry.step, own, whole)
        pair = None if before.last is None else digest(before.last, own)
        reads: dict[Reach, str | None] = {"statistics": own, "values": pair, "history": whole}
        return {reach: each for reach, each in reads.items() if each}
