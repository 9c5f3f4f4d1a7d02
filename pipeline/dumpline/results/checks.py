"""The stored records of watchpoints: their definitions, and how checking them ended."""

from dataclasses import dataclass, field, replace
from typing import Literal

from dumpline.model.verdict import Severity

Reach = Literal["statistics", "values", "history", "ranks"]
"""What a group reads: a rank's step, its raw values too, all of a rank's steps in order, or a step on all ranks."""
ALL_RANKS = -1


@dataclass(frozen=True, slots=True)
class Watched:
    """A run's watchpoint. One with no group has been removed."""

    name: str
    stamp: int
    group: str = ""
    """Shared by those that were added together and are checked together."""
    reach: Reach = "statistics"
    severity: Severity = "fault"
    definition: str = ""
    """As JSON."""
    selects: str = ""
    """Its selection in words, unless it may select nothing."""


@dataclass(frozen=True, slots=True)
class Counts:
    selected: int = 0
    hits: int = 0
    unchecked: int = 0
    reasons: int = 0
    """The bits of every reason for which a tensor went unchecked."""


@dataclass(frozen=True, slots=True)
class Checked:
    counts: dict[str, Counts] = field(default_factory=dict)
    """By watchpoint."""
    lost: tuple[str, str] | None = None
    """The first file that could not be read again, and why."""
    failure: str = ""

    @property
    def has_rows(self) -> bool:
        return any(each.hits or each.unchecked for each in self.counts.values())

    def falls_short_of(self, other: "Checked") -> bool:
        """Whether it has read or found less, for want of a file or because its job was given up."""
        if self.failure or not self.lost:
            return bool(self.failure)
        pairs = [(self.counts.get(name, Counts()), counts) for name, counts in other.counts.items()]
        return any(new.hits < old.hits or new.unchecked > old.unchecked for new, old in pairs)


@dataclass(frozen=True, slots=True)
class Check:
    """One group at one step of one rank, or of all."""

    group: str
    step: int
    rank: int
    digest: str
    """Of all that it reads."""
    revision: int
    """The one that called for it, so that a key is never used again once it is deleted."""
    previous: int | None = None
    """The rank's last step before this one that has tensors."""
    result: Checked | None = None
    earlier: tuple[int, Checked] | None = None
    """The revision and result of the check that this one makes again. They stand if it cannot read as much."""
    attempt: str = ""
    """Part of the key of its hits, since one revision can call for the same check in several attempts."""

    @property
    def place(self) -> tuple[str, int]:
        return self.group, self.rank

    @property
    def is_open(self) -> bool:
        """Whether a job could give it a result, or a better one."""
        return self.result is None or bool(self.result.failure)

    @property
    def stored(self) -> "Check":
        """The check whose hits are in the store."""
        return replace(self, revision=self.earlier[0], result=self.earlier[1], earlier=None) if self.earlier else self

    def again(self, digest: str, revision: int, previous: int | None) -> "Check":
        """An open check in its place."""
        known = self.stored
        earlier = (known.revision, known.result) if known.result and not known.result.failure else None
        return Check(self.group, self.step, self.rank, digest, revision, previous, None, earlier)


@dataclass(frozen=True, slots=True)
class Memory:
    """What a group of history watchpoints remembers of a rank, after the check with this step and digest."""

    group: str
    rank: int
    step: int
    digest: str
    key: str
    attempt: str = ""

    @property
    def owner(self) -> tuple[str, int, str]:
        return self.group, self.rank, self.attempt


@dataclass(frozen=True, slots=True)
class Linked:
    """How one link job ended."""

    checks: list[Check]
    memory: Memory | None = None
    replaces: str = ""
    """The key of the memory that the run had when the job began."""
