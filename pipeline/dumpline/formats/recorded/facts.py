"""The facts that the recorder wrote into a graph's nodes."""

from typing import Any, get_args

from dumpline.formats.recorded.layout import DID_NOT_REPEAT
from dumpline.graph.facts import Facts, Kind, Placement, Rerun
from dumpline.graph.model import OPERATOR, Graph
from dumpline.model.operators import NO_OPERATOR, Operator, Trait, mindspore_operator, torch_operator
from dumpline.model.tensors import RUNNING_STATISTICS
from dumpline.model.topology import Group

_FRAMEWORK = ("aten.", "prims.", "flex_attention")
"""How the names of PyTorch's own operators begin. Other namespaces are users'."""
_MINDSPORE = "mindspore."
_RUNNING = ("running_mean", "running_var", "moving_mean", "moving_variance")
_BOOKKEEPING = {
    "AccumulateGrad": Operator("accumulate", frozenset(["arithmetic", "copies"])),
    "AddN": torch_operator("addn"),
    "Assemble": NO_OPERATOR,
    "Gradient": Operator("gradient", frozenset(["copies"])),
    "Redistribute": Operator("redistribute", frozenset(["copies", "passes_on"])),
    "Rescale": NO_OPERATOR,
    RUNNING_STATISTICS: NO_OPERATOR,
    "Seed": Operator("seed", frozenset(["collective"])),
}
_OF_ANY_PART = frozenset[Trait](["softmax", "class_loss"])
"""The traits that a module has if any of its operators has them."""
_ARITHMETIC = frozenset[Trait](["arithmetic"])
_HARMLESS = _ARITHMETIC | frozenset[Trait](["copies", "passes_on"])


def facts_at(graph: Graph, node: int, *, states_kinds: bool) -> Facts:
    """`states_kinds` is False for a graph of version 1, in which names must make up for some attributes."""
    stated, op_type, role = graph.attributes_of(node), graph.op_types[node], graph.roles[node]
    exempt, local_sgd = (stated.get(key) is True for key in ("ddp_ignored", "local_sgd"))
    placement = Placement(stated.get("sharded") is True, Group.parse(stated.get("replicas")), exempt, local_sgd)
    if graph.kinds[node] != OPERATOR:
        name = graph.row_name(node)[0]
        return Facts(
            "parameter",
            unseen_past=stated.get("unnamed") is True if states_kinds else name.partition("(")[0] == "Input/tensor",
            loss_scale=stated.get("loss_scale") is True,
            running_statistic=stated.get("buffer") is True and name.endswith(_RUNNING),
            layer=name.rpartition(".")[0] or name,
            frozen=stated.get("frozen") is True,
            buffer=stated.get("buffer") is True,
            placement=placement,
            detail=str(stated.get("detail", "")),
        )
    kind: Kind = stated["kind"] if stated.get("kind") in get_args(Kind) else _kind_in_version_1(op_type, role, stated)
    in_loop = stated.get("loop") is True if states_kinds else graph.names[node].startswith("loop/")
    inside = tuple((name.removeprefix(_MINDSPORE), _named(name)) for name in _names(stated.get("operators")))
    return Facts(
        kind,
        _module(stated, inside) if kind == "module" else _operator(kind, op_type, stated),
        inside=inside,
        collectives=_names(stated.get("collectives")),
        autocast=str(stated.get("autocast", "")),
        unseen_past=kind == "module" and role == "activation" and in_loop,
        in_loop=in_loop,
        loss=stated.get("loss") is True,
        running_statistic=kind == "bookkeeping" and op_type == RUNNING_STATISTICS,
        placement=placement,
        weight=str(stated.get("weight", "")),
        final_gradient=kind == "bookkeeping" and op_type == "Gradient",
        detail=str(stated.get("detail", "")),
        part_of=_names(stated.get("part_of")),
        rerun=_rerun(stated),
    )


def _rerun(stated: dict[str, Any]) -> Rerun | None:
    if not (outcome := str(stated.get("rerun", ""))):
        return None
    return Rerun(lacked=_names(stated.get("rerun_lacked"))) if outcome == DID_NOT_REPEAT else Rerun(outcome)


def _kind_in_version_1(op_type: str, role: str, stated: dict[str, Any]) -> Kind:
    if role == "optimizer":
        return "update"
    if "operator" in stated:
        return "collective" if "c10d" in str(stated["operator"]) else "operator"
    if "weight" in stated:
        return "bookkeeping" if op_type in _BOOKKEEPING else "collective"
    return "bookkeeping" if op_type in _BOOKKEEPING and "operators" not in stated else "module"


def _operator(kind: Kind, op_type: str, stated: dict[str, Any]) -> Operator:
    if kind == "bookkeeping":
        return _BOOKKEEPING.get(op_type, NO_OPERATOR)
    if str(stated.get("operator")).startswith(_MINDSPORE):
        return mindspore_operator(op_type)
    if kind == "collective" or str(stated.get("operator", op_type)).startswith(_FRAMEWORK):
        return torch_operator(op_type)
    return NO_OPERATOR


def _module(stated: dict[str, Any], inside: tuple[tuple[str, Operator], ...]) -> Operator:
    """A module's own class name says nothing. What it is built on, and the operators in its code, do."""
    if isinstance(builtin := stated.get("builtin"), str):
        return _named(builtin)
    if len(inside) == 1 and not stated.get("functions"):
        return inside[0][1]
    traits = {trait for _, operator in inside for trait in operator.traits}
    only_arithmetic = not stated.get("functions") and all(operator.traits & _HARMLESS for _, operator in inside)
    return Operator("", frozenset(traits & (_OF_ANY_PART | _ARITHMETIC if only_arithmetic else _OF_ANY_PART)))


def _named(name: str) -> Operator:
    return mindspore_operator(name.removeprefix(_MINDSPORE)) if name.startswith(_MINDSPORE) else torch_operator(name)


def _names(listed: object) -> tuple[str, ...]:
    return tuple(map(str, listed)) if isinstance(listed, list) else ()
