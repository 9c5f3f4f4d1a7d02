"""Signs that last over consecutive steps, for the rules that warn only of what persists."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from dumpline.diagnosis.evidence import with_spread
from dumpline.diagnosis.rule import Candidate, RankSummary, Summary
from dumpline.model.verdict import Finding

LASTING_STEPS = 20
"""A warning that held for this many steps stays once its sign has gone. A shorter one is withdrawn."""
MAX_STREAKS = 256
MAX_ENDED = 20
BACKOFF = 4
"""Each time that a sign comes to nothing, it must last this many times as long before it is looked into again."""


@dataclass(slots=True)
class Streak:
    since: int
    ranks: list[int]
    """Those that have shown the sign all along."""
    is_new: bool
    """True if the sign has never shown before, although earlier steps could have shown it."""
    last_step: int = 0
    length: int = 0
    finding: Finding | None = None

    def found(self) -> list[Finding]:
        return [with_spread(self.finding, ranks=self.ranks, last_step=self.last_step)] if self.finding else []


@dataclass(slots=True)
class Streaks:
    current: dict[int, Streak] = field(default_factory=dict)
    doubts: dict[int, int] = field(default_factory=dict)
    """How often each sign has come to nothing."""
    ended: dict[int, Finding] = field(default_factory=dict)
    begun: bool = False

    def update(
        self,
        ranks: list[RankSummary[Summary]],
        signs: Mapping[int, list[int]],
        steps: int,
        explain: Callable[[int, RankSummary[Summary], Streak], Finding | None],
    ) -> None:
        """`signs` has those that each rank shows. One that has lasted for `steps` is explained on its lowest rank."""
        by_rank = {rank.rank: rank for rank in ranks}
        showing: dict[int, list[int]] = {}
        for number in by_rank:
            for sign in dict.fromkeys(signs.get(number, ())):
                showing.setdefault(sign, []).append(number)
        # A step that is cut short, or has NaN, doesn't show that a sign has gone.
        telling = {rank.rank for rank in ranks if rank.is_whole and not rank.has_nan}
        for sign in list(self.current):
            self._drop(sign, telling.difference(showing.get(sign, ())))
        for sign, numbers in showing.items():
            if sign in self.ended or (sign not in self.current and len(self.current) >= MAX_STREAKS):
                continue
            step = ranks[0].entry.step
            streak = self.current.setdefault(sign, Streak(step, numbers, self.begun and sign not in self.doubts))
            if not (steady := set(numbers).intersection(streak.ranks)):
                continue
            streak.length, streak.last_step = streak.length + 1, step
            if not streak.finding and streak.length >= steps * BACKOFF ** self.doubts.get(sign, 0):
                streak.finding = explain(sign, by_rank[min(steady)], streak)
                if not streak.finding:
                    self.doubts[sign] = self.doubts.get(sign, 0) + 1
        self.begun |= bool(telling)

    def findings(self) -> list[Candidate]:
        ongoing = (finding for streak in self.current.values() for finding in streak.found())
        return [Candidate(finding) for finding in (*self.ended.values(), *ongoing)]

    def _drop(self, sign: int, gone: set[int]) -> None:
        streak = self.current[sign]
        if left := [rank for rank in streak.ranks if rank not in gone]:
            streak.ranks = left
            return
        del self.current[sign]
        if streak.finding and streak.length >= LASTING_STEPS and len(self.ended) < MAX_ENDED:
            self.ended[sign] = streak.found()[0]
        elif streak.finding or len(self.doubts) < MAX_STREAKS:
            self.doubts[sign] = self.doubts.get(sign, 0) + (streak.finding is not None)
