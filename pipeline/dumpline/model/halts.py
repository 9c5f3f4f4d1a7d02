"""Where a rank stands when it has stopped, or its step is overdue.

Each number of seconds is measured on the rank's own clock, so no two hosts' clocks are ever compared.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from pydantic import FiniteFloat

Phase = Literal["loading", "forward", "loss", "backward", "waiting", "between", "update", "unrecorded", "closed"]
PHASES: tuple[Phase, ...] = get_args(Phase)
"""In the order of a step. `between` is the loop's code after a backward pass."""
ENDED_SECONDS, ENDED_STEPS = 5.0, 10
OVERDUE_SECONDS, OVERDUE_STEPS = 2.0, 3
SHIPPING_SECONDS = 20.0
"""A report may take so long to reach the run from another host."""
CROSSING_SECONDS = 5.0
"""Reports that hosts send at once mostly arrive within so long, in any order. An effect may come before its cause."""

_PHASE_WORDS: dict[Phase, str] = {
    "loading": "before the forward pass",
    "forward": "in the forward pass",
    "loss": "between the forward and the backward pass",
    "backward": "in the backward pass",
    "waiting": "waiting for a collective",
    "between": "after a backward pass",
    "update": "in the update",
    "unrecorded": "which was not selected",
    "closed": "as it was closing",
}

MESSAGES = ("send", "recv")


@dataclass(frozen=True, slots=True)
class Entered:
    """A call of a collective, a send or a receive. It may or may not have ended."""

    op: str
    """Such as `all_reduce`."""
    group: str
    """The process group's name, which is the same on all its ranks."""
    members: str
    """As a `Group` is spelt. Empty if unknown."""
    seq: int
    """Among the group's collectives or, for a message, among those to or from that peer."""
    order: int
    """Among all of the rank's calls."""
    step: int | None = None
    dtype: str = ""
    count: int | None = None
    """Of its elements, where all ranks must have the same."""
    peer: int | None = None
    source: str | None = None


@dataclass(frozen=True, slots=True)
class Halt:
    state: Literal["running", "overdue", "resumed", "raised", "closed", "dumped"]
    """One that is `running` has told of nothing unusual. One that is `dumped` is known from a flight recorder.

    One that has `resumed` has ended a step that was overdue. It has only the `step` and `seconds` of its last report.
    """
    step: int | None = None
    phase: Phase = "unrecorded"
    has_ended: bool = False
    """True if its recorder was closed, or its heartbeat has stopped."""
    calls: list[Entered] = field(default_factory=list)
    """The last few of each group and peer, in order."""
    uptime: FiniteFloat = 0.0
    """At its last heartbeat, since its recorder started."""
    time: FiniteFloat = 0.0
    """The same, since 1970. It is only shown."""
    seconds: FiniteFloat = 0.0
    """Since the step began."""
    still: FiniteFloat = 0.0
    """Since it last called a module or a collective, or changed its phase."""
    usual: FiniteFloat | None = None
    """A step's time."""
    patience: FiniteFloat = 0.0
    """For how long it may be still before that is a hang."""
    work: Literal["", "computing", "compiling", "saving"] = ""
    """What the training thread is seen to be doing, although it is still."""
    source: str | None = None
    code: str = ""
    """The user's line at which the training thread stands, or raised."""
    stood_at: str | None = None
    """For one that has raised, another line at which it had stood still in that step."""
    stack: list[str] = field(default_factory=list)
    """Innermost first."""
    error: str = ""
    """The exception's type and message."""
    is_lost_contact: bool = False
    """True if that only says that a collective timed out, or that another rank has gone."""
    has_timed_out: bool = False
    is_guess: bool = False
    """True if a flight recorder's dump leaves it open whether the rank waits, or for whom."""
    last_call: int | None = None
    """The `order` of the last call that it had made when it reported, or -1. `calls` are read later."""

    @property
    def patience_at_end(self) -> float:
        """A job that is killed or interrupted while it waits had hung if it had waited this long."""
        return self.patience if self.usual is None else min(self.patience, max(ENDED_SECONDS, ENDED_STEPS * self.usual))

    @property
    def overdue_after(self) -> float:
        """A rank first tells of a step when that has taken so long."""
        return max(OVERDUE_SECONDS, min(OVERDUE_STEPS * (self.usual or 0.0), self.patience))

    @property
    def patience_with_silence(self) -> float:
        """After so long a wait, a rank that lives would have been heard, even if it began the step one step later."""
        return max(self.patience, (self.usual or 0.0) + self.overdue_after + SHIPPING_SECONDS)

    def has_outwaited(self, report: "Halt") -> bool:
        """True if the rank of that report would have told again by now, if it lived and were still in that step."""
        return self.still > 2 * report.seconds + self.patience_with_silence

    @property
    def place(self) -> str:
        return f"in step {self.step}, {_PHASE_WORDS[self.phase]}"


Halts = Mapping[int, Halt | None]
"""For each rank that a run has heard of. None is one that runs as usual, or has stopped with no word."""
