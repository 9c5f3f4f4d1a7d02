"""Write a call as a script that needs only PyTorch. Text from a recording goes in only through `ascii`."""

import keyword
import math
from typing import Any

from dumpline.model.phrases import type_of
from dumpline.model.verdict import Finding
from dumpline.replay.answer import Runs
from dumpline.replay.call import NARROW_CASTS, Backward, Call, Constant, Device, TensorArgument, wider

MAX_TEXT = 500

# Python takes a comment on either of the first two lines for the file's encoding, so no recorded text goes there.
_SCRIPT = '''\
"""Run a faulty call again, in its own type and in float64. It exits with 1 while the fault repeats."""

{about}
from pathlib import Path

import torch

DEVICE = "cpu"  # the job's was {device}
KEPT = torch.load(Path(__file__).with_name({tensors}), map_location=DEVICE, weights_only=True)


def call(t, wide):
    """Try a fix here. `wide` is True in the float64 run."""
{body}


def is_finite(wide):
    torch.manual_seed(0)
    widen = lambda x: x.cdouble() if x.is_complex() else x.double() if x.is_floating_point() else x
    output = call([(widen(x) if wide else x).clone() for x in KEPT], wide).detach()
    nan, inf = int(widen(output).isnan().sum()), int(widen(output).isinf().sum())
    print(f"{{output.dtype}}: {{nan}} NaN and {{inf}} Inf in {{output.numel()}} values")
    return not nan and not inf


if __name__ == "__main__":
    fixed = is_finite(wide=False)
{wide_run}    raise SystemExit(0 if fixed else 1)
'''
_BACKWARD = """\
waiting, nodes, made = [x.grad_fn for x in (result if isinstance(result, (list, tuple)) else [result])], [], []
while waiting:
    if (node := waiting.pop()) is not None and node not in nodes:
        nodes.append(node)
        waiting += [earlier for earlier, _ in node.next_functions]
node = [node for node in nodes if node.name() == {name}][{turn}]
node.register_hook(lambda gradients, _: made.extend(gradients))
torch.autograd.backward([{edges}], [{gradients}])"""


def script_of(call: Call, runs: Runs, finding: Finding, tensors_file: str) -> str:
    about = [f"Rank {finding.rank:d}, step {finding.step:d}, node {finding.node[:MAX_TEXT]!a}"]
    about += [f"Source: {finding.source[:MAX_TEXT]!a}"] if finding.source else []
    about += ["The call is random, and draws other numbers than it did in the job."] * runs.random
    for number, kind in enumerate(call.tensors):
        unread = ", of zeros: the call doesn't read it" * (kind.slot is None)
        about.append(f"t[{number}] is {type_of(kind.dtype, kind.shape)}{unread}")
    return _SCRIPT.format(
        about="".join(f"# {line}\n" for line in about),
        device=ascii(call.device),
        tensors=ascii(tensors_file),
        body="\n".join(f"    {line}" for line in _body(call, runs.path)),
        wide_run="    is_finite(wide=True)\n" * (runs.float64 is not None),
    )


def call_text(call: Call) -> str:
    """Return the call as the job made it."""
    text = _expression(call, switched=False)
    return f"{call.backward.node} of {text}" if call.backward else text


def _body(call: Call, path: list[int]) -> list[str]:
    tracked = (number for number, kind in enumerate(call.tensors) if kind.requires_grad and call.backward)
    lines = [f"t[{number}].requires_grad_()" for number in tracked]
    is_written = isinstance(call.output, TensorArgument)
    statement = "result = " * (not is_written) + _expression(call, switched=True)
    if call.autocast:
        lines += [f"with torch.autocast(DEVICE, torch.{call.autocast}, enabled=not wide):", f"    {statement}"]
    else:
        lines.append(statement)
    if call.backward:
        lines += _backward(call.backward)
    output = _literal(call.output, True) if is_written else "made" if call.backward else "result"
    return [*lines, f"return {output}{''.join(f'[{at:d}]' for at in path)}"]


def _backward(backward: Backward) -> list[str]:
    given = {at: gradient for at, gradient in enumerate(backward.gradients) if gradient}
    edges = ", ".join(f"torch.autograd.graph.GradientEdge(node, {at})" for at in given)
    gradients = ", ".join(_literal(gradient, True) for gradient in given.values())
    return _BACKWARD.format(name=ascii(backward.node), turn=backward.turn, edges=edges, gradients=gradients).split("\n")


def _expression(call: Call, *, switched: bool) -> str:
    """If `switched`, it is written for the script, where types depend on `wide`."""
    arguments = [_literal(argument, switched) for argument in call.args]
    for name, argument in call.kwargs.items():
        value = _literal(argument, switched)
        arguments.append(f"**{{{name!a}: {value}}}" if keyword.iskeyword(name) else f"{name}={value}")
    function = call.function
    if keyword.iskeyword(overload := function.rpartition(".")[2]):
        function = f"getattr({function.rpartition('.')[0]}, {overload!a})"
    elif switched and function in NARROW_CASTS:
        function = f"(torch.Tensor.double if wide else {function})"
    return f"{function}({', '.join(arguments)})"


def _literal(value: Any, switched: bool) -> str:
    match value:
        case TensorArgument(number):
            return f"t[{number}]"
        case Constant(name):
            return f"torch.{wider(name)} if wide else " * (switched and wider(name) != name) + f"torch.{name}"
        case Device():
            return "torch.device(DEVICE)" if switched else "device"
        case list():
            return f"[{', '.join(_literal(item, switched) for item in value)}]"
        case tuple():
            return f"({', '.join(_literal(item, switched) for item in value)}{',' * (len(value) == 1)})"
        case slice():
            return f"slice{_literal((value.start, value.stop, value.step), switched)}"
        case float() if not math.isfinite(value):
            return f'float("{value}")'
    return ascii(value)
