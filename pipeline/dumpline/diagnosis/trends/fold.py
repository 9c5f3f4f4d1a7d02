"""The trends as a fold over a run's steps in order. It reads vitals, and only the segments that they point to."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from dumpline.diagnosis.reading import Reading
from dumpline.diagnosis.trends import dead, underflow
from dumpline.diagnosis.trends.growth import Climb, exploding
from dumpline.diagnosis.trends.merging import Growth, merged
from dumpline.diagnosis.trends.spells import Spell, Spells
from dumpline.diagnosis.trends.stillness import Stall, Track, stalls
from dumpline.diagnosis.trends.tensors import ROLES
from dumpline.diagnosis.trends.view import View, slim
from dumpline.model.codec import digest
from dumpline.model.verdict import Finding
from dumpline.results.records import Page, RankStep, Vitals

MAX_TRACKED_RANKS = 8
MAX_GROWTHS = 20

_Step = list[tuple[RankStep, list[Vitals]]]


@dataclass(slots=True)
class Looks:
    """What reading segments gave within one page, by a digest of what was read, so that a replay needn't read again."""

    findings: dict[str, Finding | None] = field(default_factory=dict)
    stalls: dict[str, list[Stall]] = field(default_factory=dict)


class _Looker:
    def __init__(self, reading: Reading, known: Looks) -> None:
        self._see = lru_cache(maxsize=8)(lambda key: View(reading, self._entries[key]))
        self._entries: dict[str, RankStep] = {}
        self._known, self.used = known, Looks()

    def view(self, entry: RankStep) -> View:
        self._entries[key := _name(entry)] = entry
        return self._see(key)

    def finding(self, question: object, entries: list[RankStep], look: Callable[..., Finding | None]) -> Finding | None:
        key = digest(repr(question), *map(_name, entries))
        found = self._known.findings[key] if key in self._known.findings else look(*map(self.view, entries))
        self.used.findings[key] = found
        return found

    def stalls(self, whole: RankStep, entries: list[RankStep], still: int) -> list[Stall]:
        key = digest(still, *map(_name, [whole, *entries]))
        known = self._known.stalls.get(key)
        self.used.stalls[key] = stalls(self.view, self.view(whole), entries, still) if known is None else known
        return self.used.stalls[key]


def _name(entry: RankStep) -> str:
    return f"{entry.step}|{entry.identity}"


@dataclass(slots=True)
class Trends:
    dead: Spells = field(default_factory=Spells)
    vanishing: Spells = field(default_factory=Spells)
    faint: Spells = field(default_factory=Spells)
    tracks: dict[str, Track] = field(default_factory=dict)
    climbs: dict[str, Climb] = field(default_factory=dict)
    growths: list[Growth] = field(default_factory=list)
    looks: Looks = field(default_factory=Looks)

    def fold(self, page: Page, reading: Reading, known: Looks) -> None:
        looker = _Looker(reading, known)
        for step, ranks in sorted(page.steps.items()):
            entries = (entry for _, entry in sorted(ranks.items()) if entry.measured)
            read = ((entry, [each.vitals for each in entry.summaries if each.vitals]) for entry in entries)
            if found := [each for each in read if each[1]]:
                self._fold_signs(step, found, looker)
                self._fold_weights(found, looker)
                self._fold_growth(step, found, looker)
        self.looks = looker.used

    def joined(self, diagnosed: list[Finding]) -> list[Finding]:
        """The diagnosis's findings, followed by the warnings that they don't explain."""
        still = [each for _, track in sorted(self.tracks.items()) for each in track.findings()]
        small = self.vanishing.findings() or self.faint.findings()
        return merged(diagnosed, self.growths, self.dead.findings(), small, still)

    def _fold_signs(self, step: int, found: _Step, looker: _Looker) -> None:
        entries = {entry.rank: entry for entry, _ in found}
        silent: dict[int, list[int]] = {}
        falling: dict[int, list[int]] = {}
        faint, forward, backward = [], set[int](), set[int]()
        for entry, parts in found:
            for sign in dict.fromkeys(sign for each in parts for sign in each.silent):
                silent.setdefault(sign, []).append(entry.rank)
            levels = [level for each in parts for level in each.backward]
            if underflow.descent(levels, underflow.SHALLOW):
                falling[entry.rank] = levels
            if any(each.faint for each in parts):
                faint.append(entry.rank)
            # A step that is cut short, or has NaN, doesn't show that a sign has gone.
            if not any(each.spoilt for each in parts) and not any(each.problems for each in entry.summaries):
                forward.add(entry.rank)
                backward.update([entry.rank] if levels else ())

        def judge_dead(sign: int, rank: int, spell: Spell) -> Finding | None:
            look = partial(dead.dead, which=sign, since=spell.since, was_alive=spell.fresh)
            return looker.finding(("dead", sign, spell.since, spell.fresh), [entries[rank]], look)

        def judge_falling(_: int, rank: int, spell: Spell) -> Finding | None:
            look = partial(underflow.vanishing, levels=falling[rank], since=spell.since)
            return looker.finding(("vanishing", spell.since), [entries[rank]], look)

        def judge_faint(_: int, rank: int, spell: Spell) -> Finding | None:
            look = partial(underflow.underflowing, since=spell.since)
            return looker.finding(("faint", spell.since), [entries[rank]], look)

        self.dead.fold(step, silent, forward, dead.STEPS, judge_dead)
        self.vanishing.fold(step, {0: list(falling)} if falling else {}, backward, 1, judge_falling)
        self.faint.fold(step, {0: faint} if faint else {}, backward, underflow.FAINT_STEPS, judge_faint)

    def _fold_weights(self, found: _Step, looker: _Looker) -> None:
        """Evenly spaced ranks stand for all: they fall in different stages of a pipeline."""
        for entry, _ in found[:: -(-len(found) // MAX_TRACKED_RANKS)]:
            for number, part in enumerate(entry.parts):
                vitals = part.summary.vitals if part.summary else None
                if not vitals or not vitals.marks or any(each.problems for each in entry.summaries):
                    continue
                key, piece = f"{entry.rank:05}|{number}", slim(entry, [part])
                if key in self.tracks and self.tracks[key].roster == vitals.roster:
                    self.tracks[key].fold(piece, vitals, partial(looker.stalls, entry))
                else:
                    self.tracks[key] = Track(vitals.roster, int(vitals.marks, 16), [piece])

    def _fold_growth(self, step: int, found: _Step, looker: _Looker) -> None:
        if self.growths and any(each.judged for each in self.climbs.values()):
            self.growths[-1].until = step
        if any(each.spoilt for _, parts in found for each in parts):
            self._judge_growth(step, [each for each in self.climbs.values() if each.is_telling], 1, looker)
        slims: dict[int, RankStep] = {}
        for place, role in enumerate(ROLES):
            peaks = [
                (peak, entry) for entry, parts in found for each in parts if (peak := each.peaks[place]) is not None
            ]
            if peaks:
                level, entry = max(peaks, key=lambda each: each[0])
                if entry.rank not in slims:
                    slims[entry.rank] = slim(entry, entry.parts)
                self.climbs.setdefault(role, Climb()).fold(level, slims[entry.rank])
        self._judge_growth(step, [each for role, each in self.climbs.items() if each.is_alarming(role)], 2, looker)

    def _judge_growth(self, step: int, climbs: list[Climb], degree: int, looker: _Looker) -> None:
        if all(each.judged >= degree for each in climbs):
            return
        for each in climbs:
            each.judged = max(each.judged, degree)
        calm, first, early, late = min(
            (each.entries for each in self.climbs.values() if each.is_telling or each in climbs),
            key=lambda entries: entries[1].step,
        )
        look = partial(exploding, since=first.step)
        if not (finding := looker.finding(("exploding", first.step), [calm, early, late], look)):
            return
        if self.growths and (last := self.growths[-1]).until >= first.step:
            alarming = last.alarming or degree == 2
            self.growths[-1] = replace(last, until=step, alarming=alarming)
            if first.step <= last.finding.step:
                self.growths[-1].finding = finding
        else:
            kept = [each for each in self.growths if each.alarming][:1] + self.growths[1 - MAX_GROWTHS :]
            self.growths = [*(each for each in self.growths if each in kept), Growth(finding, step, degree == 2)]
