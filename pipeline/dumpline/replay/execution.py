"""Run a call in its own type and in float64. This is the program of a replay's own process."""

import json
import resource
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

from dumpline.errors import CannotReplay
from dumpline.replay.answer import Output, Runs
from dumpline.replay.call import (
    NARROW_CASTS,
    Backward,
    Call,
    Constant,
    Device,
    TensorArgument,
    TensorType,
    parse_call,
    wider,
)
from dumpline.replay.functions import resolve
from dumpline.replay.process import ANSWER, TENSORS, input_file

SPARE_BYTES = 2 << 30
BYTES_PER_INPUT_BYTE = 32
"""Both allow for the float64 copies, the outputs and the kernel's own needs."""


def run_both(call: Call, kept: list[Tensor]) -> Runs:
    resolve(call.function)
    state = torch.manual_seed(0).get_state()
    try:
        path, output = _run(call, kept, wide=False)
        own = _describe(output)
    except Exception as error:
        raise CannotReplay(f"PyTorch could not run {call.function} on the CPU: {_first_line(error)}") from None
    random = not torch.equal(state, torch.get_rng_state())
    try:
        torch.manual_seed(0)
        return Runs(own, _describe(_run(call, kept, wide=True)[1]), "", random, path)
    except Exception as error:
        return Runs(own, None, f"PyTorch could not run the call in float64: {_first_line(error)}", random, path)


def _run(call: Call, kept: list[Tensor], *, wide: bool) -> tuple[list[int], Tensor]:
    """Return the faulty output, and the indexes that lead to it."""
    tensors = [
        tensor.to(getattr(torch, wider(kind.dtype) if wide else kind.dtype), copy=True)
        for tensor, kind in zip(kept, call.tensors, strict=True)
    ]
    for tensor, kind in zip(tensors, call.tensors, strict=True):
        tensor.requires_grad_(kind.requires_grad and call.backward is not None)
    function = resolve("torch.Tensor.double" if wide and call.function in NARROW_CASTS else call.function)
    args = _bind(call.args, tensors, wide)
    kwargs = {name: _bind(argument, tensors, wide) for name, argument in call.kwargs.items()}
    with torch.autocast("cpu", getattr(torch, call.autocast or "bfloat16"), enabled=bool(call.autocast) and not wide):
        result = function(*args, **kwargs)
    if isinstance(call.output, TensorArgument):
        return [], tensors[call.output.number]
    if call.backward:
        result = _run_backward(call.backward, result, tensors)
    return list(_tensors_in(result, []))[call.output]


def _run_backward(backward: Backward, result: Any, tensors: list[Tensor]) -> list[Tensor | None]:
    """The graph is walked in the order in which the recorder walked it."""
    waiting, nodes = [tensor.grad_fn for _, tensor in _tensors_in(result, [])], []
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.append(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    named = [node for node in nodes if node.name() == backward.node]
    if backward.turn >= len(named):
        raise LookupError(f"its backward pass has no {backward.node}")
    made: list[Tensor | None] = []
    named[backward.turn].register_hook(lambda gradients, _: made.extend(gradients))
    given = {at: tensors[gradient.number] for at, gradient in enumerate(backward.gradients) if gradient}
    torch.autograd.backward([GradientEdge(named[backward.turn], at) for at in given], list(given.values()))
    return made


def _bind(argument: Any, tensors: list[Tensor], wide: bool) -> Any:
    match argument:
        case TensorArgument(number):
            return tensors[number]
        case Constant(name):
            return getattr(torch, wider(name) if wide else name)
        case Device():
            return torch.device("cpu")
        case list() | tuple():
            return type(argument)(_bind(item, tensors, wide) for item in argument)
        case slice():
            return slice(*_bind([argument.start, argument.stop, argument.step], tensors, wide))
    return argument


def _tensors_in(value: Any, path: list[int]) -> Iterator[tuple[list[int], Tensor]]:
    if isinstance(value, Tensor):
        yield path, value
    for at, item in enumerate(value if isinstance(value, list | tuple) else ()):
        yield from _tensors_in(item, [*path, at])


def _describe(output: Tensor) -> Output:
    values = output.detach().resolve_conj()
    values = (torch.view_as_real(values) if values.is_complex() else values).double()
    counts = (int(found.sum()) for found in (values.isnan(), values.isposinf(), values.isneginf()))
    finite = values[values.isfinite()]
    largest = float(finite.abs().max()) if finite.numel() else None
    nan, positive, negative = counts
    return Output(str(output.dtype).removeprefix("torch."), [*output.shape], nan, positive, negative, largest)


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


def _load(file: Path, kind: TensorType) -> Tensor:
    dtype = getattr(torch, kind.dtype)
    if kind.slot is None or not kind.nbytes:
        return torch.zeros(kind.shape, dtype=dtype)
    return torch.frombuffer(bytearray(file.read_bytes()), dtype=dtype).reshape(kind.shape).clone()


def _limit_memory(call: Call) -> None:
    """The limit is on top of what PyTorch has taken already. Only Linux says how much that is."""
    if (statm := Path("/proc/self/statm")).exists():
        taken = int(statm.read_text().split()[5]) * resource.getpagesize()
        wanted = taken + SPARE_BYTES + BYTES_PER_INPUT_BYTE * sum(tensor.nbytes for tensor in call.tensors)
        limits = resource.getrlimit(resource.RLIMIT_DATA)
        wanted = min([wanted, *(limit for limit in limits if limit != resource.RLIM_INFINITY)])
        resource.setrlimit(resource.RLIMIT_DATA, (wanted, wanted))


def main() -> None:
    order = json.load(sys.stdin)
    folder, call = Path(order["folder"]), parse_call(order["call"], order["slot"])
    torch.set_num_threads(min(torch.get_num_threads(), 8))  # each thread's stack counts against the limit
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _limit_memory(call)
    kept = [_load(input_file(folder, number), kind) for number, kind in enumerate(call.tensors)]
    try:
        answer = asdict(run_both(call, kept))
    except CannotReplay as error:
        answer = {"error": str(error)}
    if order["save"]:
        torch.save(kept, folder / TENSORS)
    (folder / ANSWER).write_text(json.dumps(answer))


if __name__ == "__main__":
    main()
