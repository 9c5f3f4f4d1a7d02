"""The base of a watchpoint file's models, and the kinds of value that they share."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Model(BaseModel):
    # A process builds validators only for the conditions that it meets.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def any_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(any_case)
Percentage = Annotated[float, Field(ge=0, le=100)]
Size = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
