"""All that the recorder uses of MindSpore's private names. It is tested on 2.7, 2.9 and 2.10."""

from typing import Any

import mindspore
from mindspore.nn.cell import _pynative_executor

OLDEST = (2, 7)
"""Before it, a tensor doesn't show its autograd node."""
Executor: Any = type(_pynative_executor)
"""Every gradient function calls its `new_graph` and `end_graph` round the forward pass, and then its `grad`."""
HAS_DISPATCH = hasattr(mindspore, "MsDispatchMode")
DispatchMode: Any = getattr(mindspore, "MsDispatchMode", object)

_LEAF = 2**64 - 1


def node_of(tensor: Any) -> Any:
    """Return the autograd node that made a tensor, or None."""
    node = tensor._grad_node
    return None if node is None or number_of(node) is None else node


def number_of(node: Any) -> int | None:
    """Nodes are numbered as they are made, and a leaf is not. Each look at a node gives another Python object."""
    number: int = node._sequence_nr()
    return None if number == _LEAF else number


def may_be_leaf_of(leaf: Any, parameter: Any) -> bool:
    """MindSpore 2.7 shows only whether a parameter has a leaf."""
    own = parameter._grad_node
    return own is not None and (not hasattr(own, "_unique_id") or own._unique_id() == leaf._unique_id())


def slot_of(tensor: Any) -> int:
    """Return which of its node's outputs a tensor is."""
    return int(tensor._output_index)


def own_parameters(cell: Any) -> dict[str, Any]:
    return {name: parameter for name, parameter in cell._params.items() if parameter is not None}
