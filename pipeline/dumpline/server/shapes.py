"""What every answer and every request is built from."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

if TYPE_CHECKING:
    import pyarrow as pa

    Float = float
else:
    from typing_extensions import TypeAliasType

    # Named, so that the OpenAPI document has it once.
    _SPELLED = {"anyOf": [{"type": "number"}, {"type": "string", "enum": ["NaN", "Infinity", "-Infinity"]}]}
    Float = TypeAliasType("Float", Annotated[float, WithJsonSchema(_SPELLED)])

DEFAULT_LIMIT, MAX_LIMIT, MAX_OFFSET = 100, 5_000, 1_000_000
MAX_TEXT = 1_000

T = TypeVar("T")
Two = Annotated[list[T], Field(min_length=2, max_length=2)]
Text = Annotated[str, Field(max_length=MAX_TEXT)]
Name = Annotated[str, Field(min_length=1, max_length=4 * MAX_TEXT)]
Rank = Annotated[int, Field(ge=0, lt=2**31)]
Step = Annotated[int, Field(ge=0, lt=2**53)]
AttemptNumber = Annotated[int, Field(ge=0, lt=2**31)]


class Shape(BaseModel):
    """Part of an answer. It can be made from any object that has its fields."""

    model_config = ConfigDict(
        from_attributes=True,
        ser_json_inf_nan="strings",
        json_schema_serialization_defaults_required=True,
        use_attribute_docstrings=True,
    )

    @classmethod
    def of(cls, source: object, **more: object) -> Self:
        return cls(**{name: getattr(source, name) for name in cls.model_fields if name not in more}, **more)


class Asked(BaseModel):
    """A query string. A mistyped filter must not pass for no filter."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class OfAttempt(Asked):
    attempt: AttemptNumber | None = None
    """Only this attempt's own steps, abandoned or not. By default the run's history."""


class OfSteps(OfAttempt):
    first_step: Step | None = None
    last_step: Step | None = None

    @property
    def steps(self) -> tuple[int | None, int | None]:
        return self.first_step, self.last_step


class Page(Shape, Generic[T]):
    """Part of a list."""

    items: list[T]
    offset: int
    next_offset: int | None
    """Null on the last page."""
    total: int | None
    """Null where only reading the whole list would tell."""

    @classmethod
    def model_parametrized_name(cls, params: tuple[Any, ...]) -> str:
        return f"{params[0].__name__}Page"


class Paged(Asked):
    offset: int = Field(0, ge=0, le=MAX_OFFSET)
    limit: int = Field(DEFAULT_LIMIT, ge=1, le=MAX_LIMIT)

    @property
    def window(self) -> slice:
        return slice(self.offset, self.offset + self.limit)

    def page(self, items: Sequence[object], total: int) -> dict[str, Any]:
        """Of items that are already those in the window."""
        end = self.offset + self.limit
        return {"items": items, "offset": self.offset, "next_offset": end if end < total else None, "total": total}

    def cut(self, whole: Sequence[object]) -> dict[str, Any]:
        return self.page(whole[self.window], len(whole))

    def cut_table(self, whole: "pa.Table") -> dict[str, Any]:
        return self.page(whole[self.window].to_pylist(), whole.num_rows)

    def peeked(self, select: "Callable[..., pa.Table]", **more: object) -> dict[str, Any]:
        """`select` takes this query's fields. It is asked for one row more, which tells whether a page follows."""
        rows = select(**{**self.model_dump(), **more, "limit": self.limit + 1})
        page = self.page(rows[: self.limit].to_pylist(), self.offset + rows.num_rows)
        counted = page["next_offset"] is None and (rows.num_rows or not self.offset)
        return page if counted else page | {"total": None}
