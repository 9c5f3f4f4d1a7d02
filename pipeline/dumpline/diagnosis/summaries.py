"""Every rule's summary of one part of a rank's step, as its page holds them."""

import logging
from collections.abc import Container
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, get_args

from pydantic import TypeAdapter

from dumpline.diagnosis import registry
from dumpline.diagnosis.rows import Rows
from dumpline.diagnosis.rule import Need, Rule
from dumpline.model.codec import adapter_of
from dumpline.model.tensors import NEG_INF

AnyRule = type[Rule[Any, Any, Any]]
OVERVIEW = "overview@1"
"""The tag of what the runner itself needs to know."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Overview:
    has: list[Need]
    has_nan: bool


@dataclass(frozen=True)
class Codecs:
    """A rule's three types to and from JSON values. Most rules suspect nothing in most runs, so each is built late."""

    kinds: tuple[Any, ...]

    @cached_property
    def summary(self) -> TypeAdapter[Any]:
        return adapter_of(self.kinds[0] | None)

    @cached_property
    def suspect(self) -> TypeAdapter[Any]:
        return adapter_of(self.kinds[1])

    @cached_property
    def explanation(self) -> TypeAdapter[Any]:
        return adapter_of(self.kinds[2])


def tag_of(rule: AnyRule) -> str:
    return f"{rule.name}@{rule.version}"


@cache
def codecs_of(rule: AnyRule) -> Codecs:
    return Codecs(get_args(rule.__orig_bases__[0]))  # type: ignore[attr-defined]


def has_summary(rule: AnyRule) -> bool:
    return rule.summarize is not Rule.summarize


def summarize_all(rows: Rows, known: Container[str] = ()) -> dict[str, Any]:
    """By tag, except the `known`. One that fails is left out: the diagnosis makes it again, and reports why."""
    summaries = {}
    for rule in (None, *filter(has_summary, registry.RULES)):
        try:
            if (tag := tag_of(rule) if rule else OVERVIEW) not in known:
                summaries[tag] = summarize(rule, rows)
        except Exception:
            _log.debug("A summary failed", exc_info=True)
    return summaries


def summarize(rule: AnyRule | None, rows: Rows) -> Any:
    """As a JSON value. With no rule, the overview."""
    if rule:
        return codecs_of(rule).summary.dump_python(rule.summarize(rows), mode="json")
    present: dict[Need, int] = {
        "weights": len(rows.weights),
        "activations": len(rows.activations),
        "gradients": len(rows.gradients),
    }
    overview = Overview([need for need, count in present.items() if count], bool(rows.non_finite.max() > NEG_INF))
    return adapter_of(Overview).dump_python(overview, mode="json")
