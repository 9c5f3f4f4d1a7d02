"""Signs that last over consecutive steps."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from dumpline.model.verdict import Finding

LASTING = 20
"""A warning that held for this many steps stays once its sign has gone. A shorter one is withdrawn."""
MAX_SPELLS = 256
MAX_ENDED = 20


@dataclass(slots=True)
class Spell:
    since: int
    ranks: list[int]
    """Those that have shown the sign all along."""
    fresh: bool
    """Whether it has never shown before, although earlier steps could have shown it."""
    last_step: int = 0
    length: int = 0
    finding: Finding | None = None

    def found(self) -> list[Finding]:
        return [with_spread(self.finding, self.ranks, self.last_step)] if self.finding else []


@dataclass(slots=True)
class Spells:
    """The state of a fold over steps in order."""

    current: dict[int, Spell] = field(default_factory=dict)
    doubts: dict[int, int] = field(default_factory=dict)
    """How often each sign has come to nothing. Each time makes it wait four times as long to be looked into."""
    ended: dict[int, Finding] = field(default_factory=dict)
    begun: bool = False

    def fold(
        self,
        step: int,
        shown: dict[int, list[int]],
        clear: set[int],
        due: int,
        judge: Callable[[int, int, Spell], Finding | None],
    ) -> None:
        """`shown` has the ranks of each sign. On the ranks that are `clear`, a sign that doesn't show has gone."""
        for sign, spell in list(self.current.items()):
            gone = clear.difference(shown.get(sign, ()))
            if left := [rank for rank in spell.ranks if rank not in gone]:
                spell.ranks = left
                continue
            del self.current[sign]
            if spell.finding and spell.length >= LASTING and len(self.ended) < MAX_ENDED:
                self.ended[sign] = spell.found()[0]
            elif spell.finding or len(self.doubts) < MAX_SPELLS:
                self.doubts[sign] = self.doubts.get(sign, 0) + (spell.finding is not None)
        for sign, ranks in shown.items():
            if sign in self.ended or (sign not in self.current and len(self.current) >= MAX_SPELLS):
                continue
            spell = self.current.setdefault(sign, Spell(step, ranks, self.begun and sign not in self.doubts))
            if (rank := min(set(ranks).intersection(spell.ranks), default=None)) is None:
                continue
            spell.length, spell.last_step = spell.length + 1, step
            if not spell.finding and spell.length >= due * 4 ** self.doubts.get(sign, 0):
                spell.finding = judge(sign, rank, spell)
                if not spell.finding:
                    self.doubts[sign] = self.doubts.get(sign, 0) + 1
        self.begun |= bool(clear)

    def findings(self) -> list[Finding]:
        return [*self.ended.values(), *(each for spell in self.current.values() for each in spell.found())]


def with_spread(finding: Finding, ranks: list[int], last_step: int) -> Finding:
    spread = finding.evidence.get("spread", {}) | {"ranks": ranks, "last_step": last_step}
    return replace(finding, evidence=finding.evidence | {"spread": spread})
