"""What the recorder and a framework's adapter ask of each other."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from dumpline.capture.boundaries import Boundaries
from dumpline.capture.call_stacks import CallStacks
from dumpline.capture.pulse import Pulse
from dumpline.capture.step_record import StepRecord
from dumpline.capture.value_files import ValueFiles
from dumpline.config.dump import DumpConfig


class JobOptions(NamedTuple):
    level: str
    config: DumpConfig
    evidence_bytes: int
    rerun: bool
    end_step: Callable[[], None]
    warn: Callable[[str], None]
    pulse: Pulse
    probe: bool
    boundaries: Boundaries
    reference: Any


class Optimizers(Protocol):
    @property
    def has_state(self) -> bool: ...

    @property
    def resumed(self) -> bool:
        """True if they had state before their first update."""

    def note_explicit_step(self) -> None: ...


class Job(Protocol):
    call_stacks: CallStacks
    framework: str

    @property
    def optimizers(self) -> Optimizers: ...

    @property
    def busy(self) -> bool:
        """True once the model or backward has run in this step."""

    @property
    def blocks(self) -> list[str]: ...

    def tags(self) -> dict[str, object]:
        """What the model and the optimizers say of themselves, with the framework's version."""

    def paused(self) -> AbstractContextManager[object]:
        """The framework's operators are not recorded in this block."""

    def attach(self) -> set[bool | None]:
        """Returns the marks that the modules have."""

    def detach(self) -> None: ...

    def begin(self, record: StepRecord | None, values: ValueFiles | None) -> None:
        """With no record, nothing is measured."""

    def note_boundary(self) -> None:
        """The job has said that evaluation begins or ends."""

    def finish(self) -> bool:
        """Complete the step's record, and return whether non-finite values did harm."""
