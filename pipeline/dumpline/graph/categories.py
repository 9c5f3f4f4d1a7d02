"""Which nodes are weights, gradients and so on."""

import re
from collections.abc import Callable

from dumpline.errors import BadArgument
from dumpline.graph.dataflow import Dataflow, parameter_role
from dumpline.graph.model import OPERATOR, PARAMETER, Graph

CATEGORIES = ("weight", "gradient", "activation", "optimizer", "parameter")

_ACTIVATION = re.compile(
    r"(?:[cs]?elu|(?:fast)?gelu|h?sigmoid|h?swish|(?:leaky|p)?relu(?:6|v2|v3)?|log_?(?:sigmoid|softmax)|"
    r"soft(?:max|plus|sign)|tanh|silu|mish|(?:swi)?glu)(?:ext)?"
)
_WEIGHT = re.compile(r"(?:^|[._])(?:weight|bias|gamma|beta|embedding_table)$", re.IGNORECASE)


def in_category(graph: Graph, category: str) -> list[int]:
    if category not in CATEGORIES:
        raise BadArgument(f"There is no category {category!r}. Choose from: {', '.join(CATEGORIES)}.")
    kind = OPERATOR if category in ("gradient", "activation") else PARAMETER
    belongs = _test(graph, category)
    return [node for node, each in enumerate(graph.kinds) if each == kind and belongs(node)]


def _test(graph: Graph, category: str) -> Callable[[int], bool]:
    def gradient(node: int) -> bool:
        return graph.names[node].startswith("Gradients/")

    if category == "gradient":
        return gradient
    if category == "activation":
        types = {each for each in set(graph.op_types) if _ACTIVATION.fullmatch(each.lower())}
        return lambda node: graph.op_types[node] in types and not gradient(node)
    if category == "parameter":
        return lambda node: True
    roles = Dataflow(graph).roles

    def role(node: int) -> str:
        # Old graphs and early passes have no Load to tell a weight from an input, and their names must do.
        name = graph.names[node]
        return parameter_role(name) if roles[node] == "input" and _WEIGHT.search(name) else roles[node]

    return lambda node: not graph.owner_of(node) and role(node) == category
