"""A run's attempts: their order, and which of their steps the run's history follows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from dumpline.model.spans import NEVER


@dataclass(frozen=True, slots=True)
class Attempt:
    """One start of a job. People know it by its place in the order, which can change as an earlier one arrives."""

    id: str
    began: int = 0
    """In nanoseconds. It orders the attempts."""
    first_step: int = 0
    afresh: bool = False
    """Whether every rank showed that a person began it anew."""
    setting: tuple[int, int, str] | None = None
    """That of its ranks' origins. None if the dump keeps no record of its starts."""
    stepped: bool = False
    """Whether it has taken a step. Until then it takes the place of no other attempt."""
    edition: int = 0
    """Above 0, this is no start: it holds what single files of the attempt `id` said before they were changed."""

    @property
    def name(self) -> str:
        return f"{self.id}~{self.edition}" if self.edition else self.id

    def with_step(self, step: int) -> "Attempt":
        return replace(self, first_step=min(self.first_step, step), stepped=True)

    def joined(self, other: "Attempt") -> "Attempt":
        """What two producers said of it, in whichever order."""
        return replace(
            self,
            began=min(self.began, other.began),
            first_step=min(self.first_step, other.first_step),
            afresh=self.afresh and other.afresh,
            stepped=self.stepped or other.stepped,
        )


def in_order(attempts: Iterable[Attempt]) -> list[Attempt]:
    """Earlier editions come just before their attempt."""
    listed = list(attempts)
    began = {attempt.id: attempt.began for attempt in listed if not attempt.edition}
    return sorted(listed, key=lambda attempt: (began[attempt.id], attempt.id, attempt.edition or NEVER))


def lineage(attempts: Sequence[Attempt]) -> dict[str, int]:
    """For the last attempt and those that it resumed, by name and in order, the step at which each was left."""
    if attempts and attempts[-1].edition:
        return {attempts[-1].name: NEVER}
    ends, end = {}, NEVER
    for attempt in reversed(attempts):
        if not attempt.edition and (attempt.first_step < end or end == NEVER):
            ends[attempt.name] = end
            end = attempt.first_step if attempt.stepped else end
    return dict(reversed(ends.items()))
