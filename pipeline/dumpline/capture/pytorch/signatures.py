"""What an ATen operator reads and writes, from its schema."""

import re
from functools import cache
from typing import Any, NamedTuple

import torch

_UNSEEN = {"detach", "detach_", "alias", "lift_fresh", "record_stream", "_local_scalar_dense", "barrier", "wait_tensor"}
"""They give the very tensor that they took, or none."""
_OVERWRITES = re.compile(r"(?:copy|fill|zero|normal|uniform|bernoulli|random|exponential|_foreach_(?:copy|zero))_")
_SHAPED_LIKE = re.compile(r"new_\w+|\w+_like")
_UNINITIALISED = re.compile(r"(?:new_)?empty\w*|resize_(?:as_)?")
_COLLECTIVES = {
    "allreduce": "AllReduce",
    "allgather": "AllGather",
    "reducescatter": "ReduceScatter",
    "alltoall": "AllToAll",
    "broadcast": "Broadcast",
    "send": "Send",
    "recv": "Receive",
}


class Signature(NamedTuple):
    label: str
    op_type: str
    """Spelt as MindSpore spells its operators, so that one rule or watchpoint serves both."""
    attributes: dict[str, Any]
    names: tuple[str, ...]
    written: frozenset[str]
    unread: frozenset[str]
    view: bool
    unsettled: bool
    """Whether its outputs hold no values yet when it returns."""
    each: bool
    """Whether it is one operator applied to each item of some lists."""


@cache
def signature_of(operator: Any) -> Signature | None:
    if (schema := getattr(operator, "_schema", None)) is None:
        label = str(getattr(operator, "__name__", "operator"))
        return Signature(label, _camel(label), {}, (), frozenset(), frozenset(), False, False, False)
    space, _, label = schema.name.partition("::")
    names = tuple(each.name for each in schema.arguments)
    written = {each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write}
    unread = {each.name for each in schema.arguments if each.is_out}
    gives = written or any("Tensor" in str(each.type) for each in schema.returns)
    if label in _UNSEEN or space in ("profiler", "prim") or not (gives or space == "c10d"):
        return None
    view = operator.is_view or label in ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
    if torch.Tag.inplace_view in operator.tags:
        view, written = True, set()
    if _OVERWRITES.fullmatch(label) or _SHAPED_LIKE.fullmatch(label):
        unread.add(names[0])
    op_type, collective = _camel(label), "c10d" in space
    if collective:
        plain = label.replace("_", "")
        op_type = next((name for start, name in _COLLECTIVES.items() if plain.startswith(start)), op_type)
    if space == "c10d" and label != "send":  # their schemas don't say so
        written.add(names[0])
        unread.update([names[0]] * (not plain.startswith("allreduce") and plain not in ("reduce", "broadcast")))
    unsettled = collective or bool(_UNINITIALISED.fullmatch(label))
    attributes = {"operator": str(operator)}
    each = "_foreach_" in label
    return Signature(label, op_type, attributes, names, frozenset(written), frozenset(unread), view, unsettled, each)


def _camel(label: str) -> str:
    words = re.sub(r"^_foreach|_backward(?:_data)?", lambda match: "_grad" * ("back" in match[0]), label).split("_")
    return "".join(word[:1].upper() + word[1:] for word in words)
