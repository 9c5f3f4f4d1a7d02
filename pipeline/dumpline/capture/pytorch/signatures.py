"""Work out from its schema what an ATen operator reads and writes."""

import re
from functools import cache
from typing import Any, NamedTuple

import torch

from dumpline.formats.recorded.layout import Kind

_UNSEEN = {"detach", "detach_", "alias", "lift_fresh", "record_stream", "_local_scalar_dense"}
"""These operators return the very tensor that they took, or none."""
_OVERWRITES = re.compile(r"(?:copy|fill|zero|normal|uniform|bernoulli|random|exponential|_foreach_(?:copy|zero))_")
_SHAPED_LIKE = re.compile(r"new_\w+|\w+_like")
_UNINITIALISED = re.compile(r"(?:new_)?empty\w*|resize_(?:as_)?")


class Signature(NamedTuple):
    label: str
    op_type: str
    """It is spelt as MindSpore spells its operators, so that one rule or watchpoint serves both."""
    attributes: dict[str, Any]
    names: tuple[str, ...]
    written: frozenset[str]
    unread: frozenset[str]
    view: bool
    unsettled: bool
    """True if the outputs hold no values yet when the operator returns."""
    foreach: bool
    """True if it applies one operator to each item of some lists."""
    kind: Kind = "operator"


@cache
def signature_of(operator: Any) -> Signature | None:
    if (schema := getattr(operator, "_schema", None)) is None:
        label = str(getattr(operator, "__name__", "operator"))
        return Signature(label, camel(label), {}, (), frozenset(), frozenset(), False, False, False)
    space, _, label = schema.name.partition("::")
    names = tuple(argument.name for argument in schema.arguments)
    written = {argument.name for argument in schema.arguments if argument.alias_info and argument.alias_info.is_write}
    unread = {argument.name for argument in schema.arguments if argument.is_out}
    gives = written or any("Tensor" in str(argument.type) for argument in schema.returns)
    # Collectives are seen by their own hooks, at both levels.
    if label in _UNSEEN or space in ("profiler", "prim", "_dtensor") or "c10d" in space or not gives:
        return None
    view = operator.is_view or label in ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
    if torch.Tag.inplace_view in operator.tags:
        view, written = True, set()
    if _OVERWRITES.fullmatch(label) or _SHAPED_LIKE.fullmatch(label):
        unread.add(names[0])
    op_type, unsettled = camel(label), bool(_UNINITIALISED.fullmatch(label))
    attributes = {"operator": str(operator)}
    foreach = "_foreach_" in label
    return Signature(label, op_type, attributes, names, frozenset(written), frozenset(unread), view, unsettled, foreach)


def plain_signature(op_type: str, kind: Kind, attributes: dict[str, Any]) -> Signature:
    """Describe a node that is named after its type, and whose arguments need no schema."""
    return Signature(op_type, op_type, attributes, (), frozenset(), frozenset(), False, False, False, kind)


def camel(label: str) -> str:
    words = re.sub(r"^_foreach|_backward(?:_data)?", lambda match: "_grad" * ("back" in match[0]), label).split("_")
    return "".join(word[:1].upper() + word[1:] for word in words)
