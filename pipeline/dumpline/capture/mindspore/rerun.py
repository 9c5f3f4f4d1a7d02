"""Run a light step's forward pass again, to see the operator at which its loss went wrong.

MindSpore's random state cannot be read back, so dropout is left out, and any other random operator ends the rerun.
"""

import contextlib
import random
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from mindspore import Tensor, nn, ops

from dumpline.capture.mindspore.cell_tree import CellEntry
from dumpline.capture.mindspore.operators import Dispatch, Operators
from dumpline.capture.mindspore.step_context import StepContext, Visit
from dumpline.capture.mindspore.tensors import as_array, tensors_in
from dumpline.capture.patches import Patch
from dumpline.model.operators import mindspore_operator

_RANDOM = re.compile("Rand|Dropout|Uniform|Normal(?!ize)|Bernoulli|Multinomial|Generator|Gamma$|Poisson|Shuffle|Sampl")
_EFFECTS = ("side_effect_hidden", "side_effect_io")


class Abandoned(Exception):
    """The next call would have changed the job."""


def rerun(context: StepContext, entry: CellEntry, args: Any, kwargs: dict[str, Any], stack: int) -> list[Any]:
    """Return the non-finite values that its operators gave, as far as it came."""
    operators, outer = Operators(context, records_all=False), len(context.visits)
    patch = Patch(nn.Cell, "__call__", partial(_call, context))
    context.visits.append(Visit(entry, sys._getframe(), stack))
    try:
        # The job's own code may raise anything at a second call, which only ends the rerun.
        with _restored(entry), contextlib.suppress(Exception), Dispatch(partial(_run, context, operators)):
            entry.cell.construct(*args, **kwargs) if entry.cell.requires_grad else entry.cell(*args, **kwargs)
    finally:
        patch.remove()
        del context.visits[outer:]
    return [value for ran in operators.ran if ran.call for value in ran.call.outputs if value.kinds]


def _call(context: StepContext, original: Callable[..., Any], cell: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not (entry := context.tree.entries.get(id(cell))):
        return original(cell, *args, **kwargs)
    if entry.builtin and "Dropout" in entry.builtin:
        return args[0]
    if entry.is_compiled:
        raise Abandoned
    parent, frame = context.visits[-1], sys._getframe()
    context.visits.append(Visit(entry, frame, context.call_stacks.of(frame, parent.frame, parent.stack)))
    try:
        return original(cell, *args, **kwargs)
    finally:
        context.visits.pop()


def _run(context: StepContext, operators: Operators, function: Any, args: tuple[Any, ...]) -> Any:
    name, traits = function.name, mindspore_operator(function.name).traits
    flags = args[0].attrs if args and isinstance(args[0], ops.Primitive) else {}
    if name == "Dropout":
        given = tensors_in(args)[0]
        return given, given
    writes = (name.startswith("Inplace") or "assigns" in traits) and operators.is_trainable(tensors_in(args)[0])
    if writes or _RANDOM.search(name) or traits & {"collective", "sends"} or any(map(flags.get, _EFFECTS)):
        raise Abandoned
    read = operators.before(name, args)
    result = function(*args)
    operators.after(name, args, read, result, sys._getframe(1))
    return result


@contextlib.contextmanager
def _restored(root: CellEntry) -> Iterator[None]:
    """Put back the cells' attributes and buffers, and Python's and NumPy's random state."""
    attributes = [(vars(entry.cell), dict(vars(entry.cell))) for entry in root.walk()]
    parameters = {weight.parameter for entry in root.walk() for weight in entry.weights if weight.is_state}
    buffers = [(parameter, np.array(as_array(parameter))) for parameter in parameters]
    states = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        for live, saved in attributes:
            live.clear()
            live.update(saved)
        for parameter, values in buffers:
            if as_array(parameter).tobytes() != values.tobytes():
                parameter.set_data(Tensor(values))
