"""Which tensors a watchpoint looks at."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar, get_args

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, GetJsonSchemaHandler, StringConstraints, WithJsonSchema

from dumpline.model.tensors import Role
from dumpline.watchpoints import patterns
from dumpline.watchpoints.fields import AnyCase, Model
from dumpline.watchpoints.rows import Mask, Rows

MAX_CHOICES = 100
T = TypeVar("T")

_SPAN = re.compile(r"([0-9]{1,18})(?: *(-) *([0-9]{1,18})?)?")
_THOUSANDS = re.compile(r"\b[1-9][0-9]{0,2}(?:,[0-9]{3})+\b")
_LAST = 2**63 - 1


class _OrOne:
    """Tells the JSON Schema that a list of one can be written as its item."""

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler(core)
        return {"anyOf": [schema["items"], schema]}


def _spans(text: str) -> list[tuple[int, int]]:
    spans = []
    for piece in re.split("[,|]", text):
        if not (found := _SPAN.fullmatch(piece.strip())):
            raise ValueError(
                f"has {piece.strip()!r} in place of a number or a span. Write, for example, 3, 0-4 or 100-"
            )
        first, dash, last = found.groups()
        spans.append((int(first), int(last or (_LAST if dash else first))))
        if spans[-1][0] > spans[-1][1]:
            raise ValueError(f"has the span {piece.strip()}, which ends before it starts")
    return spans


def _checked_spans(text: str) -> str:
    if found := _THOUSANDS.search(text):
        one, several = (found[0].replace(",", each) for each in ("", ", "))
        raise ValueError(f"has {found[0]}, which may be one number or several. Write {one}, or {several}")
    _spans(text)
    return text


Choice = Annotated[
    tuple[T, ...],
    Field(min_length=1, max_length=MAX_CHOICES),
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    _OrOne(),
]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=patterns.MAX_LENGTH)]
Regex = Annotated[Text, AfterValidator(patterns.checked_regex)]
Span = Annotated[
    Text,
    BeforeValidator(lambda value: str(value) if isinstance(value, int) else value),
    AfterValidator(_checked_spans),
    WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 0}, {"type": "string", "pattern": "^[0-9][0-9,| -]*$"}]}),
]


class Selection(Model):
    """A tensor must fit every key that is given, and any one item of a list. Tensors with no elements never fit."""

    scope: Choice[Text] | None = Field(
        default=None, description="A node, or all below it: Default/network, or layers.0."
    )
    glob: Choice[Text] | None = Field(
        default=None, description="The node's whole name. * is any text and ? any character."
    )
    regex: Choice[Regex] | None = Field(
        default=None, description="Searched for in the node's name, in RE2's syntax. Only this key minds letter case."
    )
    exclude: Choice[Text] | None = Field(default=None, description="Globs of nodes to leave out.")
    op_type: Choice[Text] | None = Field(default=None, description="The operator's type, such as MatMul.")
    role: Choice[Annotated[Role, AnyCase]] | None = Field(
        default=None, description="By default the condition's own, or else every role but constant."
    )
    side: Choice[Annotated[Literal["input", "output"], AnyCase]] | None = Field(
        default=None, description="By default output."
    )
    ranks: Choice[Span] | None = Field(
        default=None, description="Numbers and inclusive spans: 3, 0-4, or 8- for 8 onwards."
    )
    steps: Choice[Span] | None = Field(default=None, description="Written as ranks are, in the dump's own numbers.")

    def describe(self) -> str:
        """For example `glob *.bias; role weight; side output`."""
        given = self.model_dump(exclude_none=True) | {"side": self.side or ["output"]}
        return "; ".join(f"{key} {' or '.join(choices)}" for key, choices in given.items())

    def mask(self, rows: Rows) -> Mask:
        chosen = rows.numbers("count") > 0
        for column, spans in (("rank", self.ranks), ("step", self.steps)):
            if spans:
                numbers, inside = rows.integers(column).astype(np.int64), np.zeros(len(rows), bool)
                for first, last in _spans(",".join(spans)):
                    inside |= (first <= numbers) & (numbers <= last)
                chosen &= inside
        for column, choices, wanted in self._searches:
            if chosen.any():
                chosen &= np.logical_or.reduce([rows.matches(column, each) for each in choices]) == wanted
        return chosen

    @cached_property
    def _searches(self) -> list[tuple[str, list[str], bool]]:
        """Columns, their patterns, and whether one must match. The cheap ones come first."""
        gradients = "gradient" in (self.role or ())
        searches = [
            ("role", [patterns.of_words(self.role or [each for each in get_args(Role) if each != "constant"])], True),
            ("side", [patterns.of_words(self.side or ["output"])], True),
            ("op_type", [patterns.of_words(self.op_type)] if self.op_type else [], True),
            ("node", [patterns.of_scope(each, gradients) for each in self.scope or ()], True),
            ("node", [patterns.of_glob(each) for each in self.glob or ()], True),
            ("node", list(self.regex or ()), True),
            ("node", [patterns.of_glob(each) for each in self.exclude or ()], False),
        ]
        return [each for each in searches if each[1]]
