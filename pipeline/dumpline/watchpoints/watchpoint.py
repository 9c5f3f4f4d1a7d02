"""A watchpoint, and the kinds of condition by what they need.

To add a condition, subclass one kind in its module of `conditions`. Give it a `condition` literal, its parameters as
fields, a docstring, and the kind's methods. Loading, the JSON Schema and checking then know of it.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import Field, StringConstraints, model_validator

from dumpline.kernel import Tolerance
from dumpline.model.codec import digest
from dumpline.model.verdict import Severity
from dumpline.watchpoints.fields import AnyCase, Model
from dumpline.watchpoints.judgement import Judgement
from dumpline.watchpoints.rows import Floats, Ints, Rows
from dumpline.watchpoints.selection import Selection

Need = Literal["statistics", "overflow_records", "values", "change", "history", "ranks"]

REGISTRY: dict[str, type["Watchpoint"]] = {}

# A condition's id says which tensors it is meant for.
_ROLES = ("weight", "gradient", "activation")


class Watchpoint(Model):
    """A condition with its parameters, on chosen tensors."""

    need: ClassVar[Need]

    condition: str
    name: Annotated[str, StringConstraints(strip_whitespace=True, max_length=200, pattern=r"^[^\x00-\x1f]*$")] = Field(
        "", description="What its hits are listed under. By default the condition."
    )
    severity: Annotated[Severity, AnyCase] = Field("fault", description="Only a fault makes a run's status fault.")
    select: Selection = Field(default_factory=Selection)
    optional: bool = Field(False, description="Whether it may select nothing without that being reported.")

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        for condition in get_args(cls.model_fields["condition"].annotation):
            if REGISTRY.setdefault(condition, cls) is not cls:
                raise TypeError(f"{REGISTRY[condition].__name__} already has the id {condition}")

    @model_validator(mode="before")
    @classmethod
    def _named(cls, given: Any) -> Any:
        unnamed = isinstance(given, dict) and not str(given.get("name") or "").strip()
        return given | {"name": given.get("condition")} if unnamed else given

    @model_validator(mode="after")
    def _has_a_threshold(self) -> Self:
        if (names := self._threshold_names()) and not any(self.thresholds()):
            raise ValueError(f"needs a threshold: give {' or '.join(names)}")
        return self

    def thresholds(self) -> Iterator[tuple[str, float]]:
        """The parameters that end in an operator and have a value, in order."""
        return ((name, value) for name in self._threshold_names() if (value := getattr(self, name)) is not None)

    def usual_selection(self) -> dict[str, Any]:
        """What is selected by the keys that `select` leaves out."""
        role = self.condition.partition("_")[0]
        return {"role": role} if role in _ROLES else {}

    @cached_property
    def selection(self) -> Selection:
        return Selection.model_validate(self.usual_selection() | self.select.model_dump(exclude_none=True))

    @property
    def digest(self) -> str:
        """It changes when any field does."""
        return digest(self.model_dump_json(exclude_none=True))

    @classmethod
    def _threshold_names(cls) -> list[str]:
        return [name for name in cls.model_fields if name.rpartition("_")[2] in ("gt", "ge", "lt", "le")]


class OnStatistics(Watchpoint):
    """Needs the stored statistics of one tensor."""

    need = "statistics"

    @abstractmethod
    def judge(self, rows: Rows) -> Judgement: ...


class OnValues(Watchpoint):
    """Needs a count of certain elements, for which the raw values are read unless the statistics give it away."""

    need = "values"

    @abstractmethod
    def known_count(self, rows: Rows) -> Floats:
        """The count where the statistics fix it exactly, and NaN elsewhere."""

    @abstractmethod
    def count(self, values: Floats) -> int:
        """The count within one piece of a finite tensor."""

    @abstractmethod
    def judge(self, rows: Rows, counts: Floats) -> Judgement:
        """A count is NaN if the values were needed and could not be had."""


@dataclass(frozen=True, slots=True)
class Changes:
    """How each row's tensor x differs from its previous value p. The numbers are NaN where it is blocked."""

    blocked: Ints
    abs_mean_diff: Floats
    previous_abs_mean: Floats
    max_rel_diff: Floats
    outside_count: Floats
    """The elements that are not within the watchpoint's tolerance, if it has one."""


class OnChange(Watchpoint):
    """Needs the element-wise change from the tensor's previous step."""

    need = "change"

    def tolerance(self) -> Tolerance | None:
        return None

    @abstractmethod
    def judge(self, changes: Changes) -> Judgement: ...


class OnHistory(Watchpoint):
    """Needs something remembered of each tensor's earlier steps on the same rank."""

    need = "history"

    @abstractmethod
    def blank_memory(self) -> list[float]:
        """The numbers that are kept for a tensor not yet seen."""

    @abstractmethod
    def judge(self, rows: Rows, memory: Floats) -> Judgement:
        """Judges one rank's step. `memory` has a row for each tensor, and is updated in place."""


class OnRanks(Watchpoint):
    """Needs one step's statistics from all ranks."""

    need = "ranks"

    @abstractmethod
    def judge(self, rows: Rows, tensors: Ints) -> Judgement:
        """The rows are in order of rank. `tensors` numbers them from 0, with one number for a tensor on all ranks."""


def unblocked(rows: Rows) -> Ints:
    return np.zeros(len(rows), np.int64)
