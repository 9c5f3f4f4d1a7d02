"""Mark the parts of a model that are to be dumped."""

import sys
import warnings
from typing import Any

from dumpline.capture import mindspore_marks
from dumpline.errors import BadArgument

_MARK = "_dumpline_dump"


def set_dump(target: Any, enabled: bool = True) -> None:
    """Marks a PyTorch module, a MindSpore cell or a primitive, and everything inside it. The latest call wins.

    A config with `dump_mode` 2 dumps only what is marked. A warning says when a mark cannot take effect, and why.
    """
    if not isinstance(enabled, bool):
        raise BadArgument(f"enabled must be True or False, not {enabled!r}.")
    torch = sys.modules.get("torch")
    if torch and isinstance(target, torch.nn.Module):
        obstacle = _mark_module(torch, target, enabled)
    elif mindspore_marks.can_mark(target):
        obstacle = mindspore_marks.mark(target, enabled)
    else:
        kind = f"the class {target.__name__}" if isinstance(target, type) else f"a {type(target).__name__}"
        raise BadArgument(f"The target must be a PyTorch Module, or a MindSpore Cell or Primitive, not {kind}.")
    if obstacle and enabled:
        warnings.warn(f"set_dump {obstacle}", stacklevel=2)


def mark_of(module: Any) -> bool | None:
    """Return a PyTorch module's mark, or None if it was never marked."""
    mark: bool | None = vars(module).get(_MARK)
    return mark


def _mark_module(torch: Any, target: Any, enabled: bool) -> str:
    for module in target.modules():
        vars(module)[_MARK] = enabled  # a wrapper would pass an attribute on to the module inside it
    if any(isinstance(module, torch.jit.ScriptModule) for module in target.modules()):
        return "cannot take effect inside a TorchScript module, which runs no hooks. Record the module unscripted."
    return ""
