"""Hold what a framework has declared of its loop, in place of what the recorder would work out."""

from dataclasses import dataclass


@dataclass(slots=True)
class Boundaries:
    ends_steps: bool = False
    """True once only the job's own call ends a step."""
    micro_batch: int | None = None
    """This is the one that is under way, if the job numbers them."""
    is_evaluating: bool = False
