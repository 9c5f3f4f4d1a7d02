"""Find tensors that autograd saves for the backward pass, but that have no gradient and so no edge in its graph."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

_OPERANDS = ("self", "other", "weight", "mat1", "mat2", "vec", "tensor", "x1", "x2")


def saved_by(node: Any, name: str) -> Tensor | None:
    """Return a saved tensor. One behind a hook is left alone, since unpacking it would run the job's code."""
    if getattr(getattr(node, f"_raw_saved_{name}", None), "unpack_hook", True) is None:
        with contextlib.suppress(RuntimeError):  # it has been freed or overwritten
            tensor = getattr(node, f"_saved_{name}")
            return None if tensor is None or tensor.requires_grad else tensor
    return None


def saved_before(tensor: Tensor, known: Callable[[Any, int], object]) -> Iterator[Tensor]:
    """Yield the tensors saved by the nodes between this tensor and the outputs that are `known`."""
    waiting = [tensor.grad_fn] if tensor.grad_fn is not None else []
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        yield from (saved for name in _OPERANDS if (saved := saved_by(node, name)) is not None)
        for earlier, number in node.next_functions:
            if earlier is not None and earlier not in seen and not known(earlier, number):
                seen.add(earlier)
                waiting.append(earlier)
