"""The checks that a run's watchpoints call for. They stand in its pages, with no result until a link job gives one."""

from dataclasses import dataclass, field

from dumpline.diagnosis.completeness import expected_ranks, is_finished
from dumpline.model.codec import digest
from dumpline.results.checks import ALL_RANKS, Check, Reach
from dumpline.results.records import Catalog, Page, RankStep
from dumpline.results.revision import closing_digest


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

    def fold(self, page: Page, catalog: Catalog, revision: int) -> dict[int, list[Check]]:
        """The page's checks by step. Those that read the same as before keep their results."""
        groups, checks = catalog.groups, {}
        needed = 1 if is_finished(catalog) else len(expected_ranks(catalog))
        for step, ranks in sorted(page.steps.items()) if groups else ():
            entries = [each for _, each in sorted(ranks.items()) if each.parts]
            reads = [(entry.rank, self.trails.get(entry.rank, Trail()).step, self._advance(entry)) for entry in entries]
            if len(entries) >= needed and all(each.measured for each in entries):
                reads.append((ALL_RANKS, None, {"ranks": closing_digest(ranks)}))
            old = {(each.place, each.digest): each for each in page.checks.get(step, ())}
            checks[step] = [
                old.get(((group, rank), digests[reach])) or Check(group, step, rank, digests[reach], revision, previous)
                for rank, previous, digests in reads
                for group, reach in groups.items()
                if reach in digests
            ]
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
