"""A worker's settings, from `DUMPLINE_*` variables. docs/workers.md describes them."""

import os
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from dumpline.errors import BadArgument

PREFIX = "DUMPLINE_"
DAY_SECONDS = 86_400


def _word(text: str) -> str:
    return text.strip().lower()


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, hide_input_in_errors=True, str_strip_whitespace=True
    )

    store: str = Field(".dumpline", repr=False)
    broker: str = Field(repr=False)
    source_roots: Annotated[list[str], NoDecode] = []
    concurrency: int | None = Field(None, ge=1)
    lease: float = Field(30, ge=1, le=DAY_SECONDS)
    max_attempts: int = Field(3, ge=1)
    job_timeout: int = Field(900, ge=1, le=DAY_SECONDS)
    metrics_port: int | None = Field(None, ge=1, le=65_535)
    metrics_host: str = "127.0.0.1"
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(_word)] = "info"

    @field_validator("source_roots", mode="before")
    @classmethod
    def _split_roots(cls, roots: str | list[str]) -> list[str]:
        """At commas, because an `s3://` root holds a colon."""
        named = filter(None, map(str.strip, roots.split(",") if isinstance(roots, str) else roots))
        return [root if "://" in root else os.path.abspath(os.path.expanduser(root)) for root in named]


def load_settings() -> Settings:
    """Raises `BadArgument`, which names variables and never quotes their values."""
    try:
        return Settings()  # type: ignore[call-arg]
    except ValidationError as error:
        faults = [
            f"{PREFIX}{str(each['loc'][0]).upper()} "
            + ("is not set" if each["type"] == "missing" else f"cannot be used: {each['msg']}")
            for each in error.errors()
        ]
        raise BadArgument(". ".join(faults)) from None
