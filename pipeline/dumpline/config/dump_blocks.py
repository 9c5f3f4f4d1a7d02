"""The blocks of MindSpore's dump config. A key that is None is left out of the file."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from dumpline.config.iterations import ranges_of
from dumpline.config.kernels import Kernels

Unsigned = Annotated[int, Field(ge=0)]
Category = Literal[
    "max",
    "min",
    "avg",
    "l2norm",
    "count",
    "nan count",
    "zero count",
    "negative zero count",
    "positive zero count",
    "negative inf count",
    "positive inf count",
    "md5",
    "hash",
    "hash:md5",
    "hash:sha1",
]


class Block(BaseModel):
    """Unknown keys are kept, because a later MindSpore may know them."""

    model_config = ConfigDict(extra="allow", strict=True, validate_assignment=True)


class CommonSettings(Block):
    dump_mode: int = Field(default=0, ge=0, le=2)
    """0 dumps every operator, 1 those in `kernels`, and 2 those marked with `set_dump`."""
    path: str | None = None
    net_name: str = "Net"
    iteration: str | int = "all"
    saved_data: Literal["tensor", "statistic", "full"] | None = None
    input_output: int = Field(default=0, ge=0, le=2)
    """0 dumps both, 1 inputs and 2 outputs."""
    kernels: list[str] = []
    support_device: list[Unsigned] = list(range(8))
    op_debug_mode: int | None = Field(default=None, ge=0, le=4)
    """1 to 3 dump only the operators that overflow, and 4 only one that fails."""
    statistic_category: list[Category] | None = None
    overflow_number: Unsigned | None = None
    file_format: Literal["bin", "npy"] | None = None
    initial_iteration: Unsigned | None = None

    @field_validator("iteration", mode="before")
    @classmethod
    def _is_steps(cls, iteration: Any) -> Any:
        if type(iteration) not in (str, int):
            raise ValueError('should be text, such as "all" or "0|5-8"')
        ranges_of(iteration)
        return iteration

    @field_validator("kernels")
    @classmethod
    def _compiles(cls, kernels: list[str]) -> list[str]:
        try:
            Kernels(kernels)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"has a name-regex that is not a regular expression: {error}") from None
        return kernels


class E2eSettings(Block):
    enable: bool | None = None
    """Whether the dump is synchronous."""
    trans_flag: bool | None = None
    """Whether tensors are saved in the host's layout."""
    stat_calc_mode: Literal["host", "device"] | None = None
    device_stat_precision_mode: Literal["high", "low"] | None = None
    sample_mode: int | None = Field(default=None, ge=0, le=1)
    sample_num: int | None = Field(default=None, ge=1)
    save_kernel_args: bool | None = None


class AsyncSettings(Block):
    """Read only up to MindSpore 1.2."""

    enable: bool | None = None
    op_debug_mode: int | None = Field(default=None, ge=0, le=3)
