"""Hold a custom `Function`'s backward against finite differences of its forward, along a few random directions."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.fence import Abandoned
from dumpline.capture.pytorch.probes.function_calls import HeldFunction, glance_at, outputs_of
from dumpline.capture.pytorch.probes.sandbox import sandbox
from dumpline.capture.pytorch.scratch import Scratch
from dumpline.capture.pytorch.tensors import tensors_in
from dumpline.model.probe_results import WrongGradient

TOLERANCE = 0.03
"""An approximate derivative, or one from activations that were saved in few bits, is within this."""
MARGIN = 10
"""A disagreement counts from this many times the finite difference's own uncertainty."""
DIRECTIONS, MAX_INPUTS = 4, 8
STEPS = {torch.float64: (1e-6, 1e-3), torch.float32: (1e-3, 1e-2)}
"""These are relative to each element, so that none changes its sign or leaves a kink at zero."""
FAINT = 2.0**-12
_STEP_FUNCTIONS = {"round", "floor", "ceil", "trunc", "sign", "sgn", "heaviside", "bucketize", "argmax", "argmin"}


class Slopes(NamedTuple):
    """These have a number for each direction."""

    central: Tensor
    uncertainty: float
    """This is how far the two one-sided differences are apart, as they are at a kink and where rounding rules."""


def find_wrong_gradient(held: HeldFunction, model: Module) -> WrongGradient | None:
    """Raises Abandoned if it cannot tell. None also for a gradient that is plainly made up on purpose."""
    with contextlib.suppress(Exception):  # many kernels take no float64
        return _Check(held, model, torch.float64).run()
    try:
        return _Check(held, model, torch.float32).run()
    except _OtherValues:
        raise Abandoned("it did not give the job's values again") from None


class _OtherValues(Exception):
    pass


class _Operators(private.TorchDispatchMode):  # type: ignore[misc]
    """Notes what a forward does that rules a finite difference out."""

    def __init__(self) -> None:
        super().__init__()
        self.has_steps = self.is_random = self.is_coarse = False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        self.has_steps |= operator.overloadpacket.__name__.rstrip("_") in _STEP_FUNCTIONS
        self.is_random |= torch.Tag.nondeterministic_seeded in operator.tags
        self.is_coarse |= any(one.is_floating_point() and one.itemsize < 4 for one in tensors_in(result))
        return result


class _Check:
    def __init__(self, held: HeldFunction, model: Module, dtype: torch.dtype) -> None:
        self._held, self._model, self._dtype = held, model, dtype
        self._positions = sorted(held.used & held.glances.keys()) or sorted(held.glances)[:1]
        self._random = torch.Generator().manual_seed(0)
        self._given = [one.to(dtype) if _is_float(one) else one for one in held.arguments]
        self._copied: list[Any] = []
        self._outputs: list[Tensor] = []
        self._seeds: list[Tensor] = []

    def run(self) -> WrongGradient | None:
        held, scratch = self._held, Scratch(None)
        if not self._positions:
            return None
        options = [None if isinstance(one, Tensor) else one for one in held.arguments]
        with sandbox(scratch, self._model, options, held.conditions, [held.function]) as box, self._plain_modes():
            self._copied = box.arguments
            with _Operators() as operators:
                self._outputs, has_written = self._forward(self._given)
            if operators.has_steps or any(map(self._is_surrogate, self._outputs)):
                return None
            if operators.is_random or not all(map(_are_close, self._outputs, self._forward(self._given)[0])):
                raise Abandoned("it gives other values each time")
            if has_written or scratch.copies.have_changed or box.fence.has_written_beyond([]):
                raise Abandoned("it keeps state")
            if operators.is_coarse:
                raise Abandoned("it computes in 16 bits or fewer")
            for position, tensor in zip(self._positions, self._outputs, strict=True):
                if not _distance(glance_at(tensor), held.glances[position]) <= 0.1:
                    raise _OtherValues
            self._seeds = [self._normal(tensor) for tensor in self._outputs]
            return self._compare()

    @contextlib.contextmanager
    def _plain_modes(self) -> Iterator[None]:
        device = self._given[self._held.trained[0]].device.type
        with torch.no_grad(), torch.autocast(device, enabled=False):
            yield

    def _compare(self) -> WrongGradient | None:
        gradients, again, faint = self._gradients(1), self._gradients(1), self._gradients(FAINT)
        found, doubts = [], []
        for position, gradient in list(gradients.items())[:MAX_INPUTS]:
            if not _are_close(gradient, again.get(position)):
                raise Abandoned("its backward gives other values each time")
            if any(torch.equal(gradient, seed) for seed in self._seeds):  # it passes the gradient straight through
                continue
            directions = [self._direction(self._given[position]) for _ in range(DIRECTIONS)]
            claims = [torch.stack([_dot(one, way) for way in directions]) for one in (gradient, faint.get(position))]
            trials = []
            for step in STEPS[self._dtype]:
                trials.append(slopes := self._slopes(position, directions, step))
                if not slopes.central.any():  # a step function, whose other inputs' gradients are surrogates too
                    return None
                if any(_distance(claim, slopes.central) <= TOLERANCE for claim in claims):
                    break
            else:
                best = min(trials, key=lambda slopes: slopes.uncertainty)
                if (claims[0] - best.central).norm() > MARGIN * best.uncertainty:
                    found.append(self._finding(position, claims[0], best.central))
                else:
                    doubts.append(f"it is not smooth enough in {self._name_of(position)} for a finite difference")
        if doubts and not found:
            raise Abandoned(doubts[0])
        return found[0] if found else None

    def _apply(self, given: list[Any]) -> tuple[list[Tensor], list[Any]]:
        """Each call gets copies, since a function may write to its arguments."""
        pairs = zip(given, self._copied, strict=True)
        arguments = [one.clone() if isinstance(one, Tensor) else option for one, option in pairs]
        outputs = outputs_of(self._held.function.apply(*arguments))
        return [outputs[position] for position in self._positions], arguments

    def _forward(self, given: list[Any]) -> tuple[list[Tensor], bool]:
        """Also return whether it wrote to an argument that needs no gradient, such as a running mean."""
        with torch.enable_grad():  # a forward may look at `needs_input_grad`
            outputs, arguments = self._apply(self._leaves(given))
        constants = (
            one for at, one in enumerate(arguments) if isinstance(one, Tensor) and at not in self._held.trained
        )
        return [tensor.detach() for tensor in outputs], any(tensor._version for tensor in constants)

    def _gradients(self, scale: float) -> dict[int, Tensor]:
        """A faint seed gets past clipping. An input that is given no gradient is taken to be stopped on purpose."""
        with torch.enable_grad():
            leaves = self._leaves(self._given)
            outputs, trained = self._apply(leaves)[0], self._held.trained
            seeds = [seed * scale for seed in self._seeds]
            found = torch.autograd.grad(outputs, [leaves[at] for at in trained], seeds, allow_unused=True)
        return {at: one / scale for at, one in zip(trained, found, strict=True) if one is not None and one.any()}

    def _leaves(self, given: list[Any]) -> list[Any]:
        return [one.detach().requires_grad_() if at in self._held.trained else one for at, one in enumerate(given)]

    def _slopes(self, position: int, directions: list[Tensor], step: float) -> Slopes:
        def rise(shift: Tensor) -> Tensor:
            given = [one + shift if at == position else one for at, one in enumerate(self._given)]
            moved = zip(self._forward(given)[0], self._outputs, self._seeds, strict=True)
            return sum(_dot(after - before, seed) for after, before, seed in moved) / step

        up, down = (torch.stack([rise(sign * step * way) * sign for way in directions]) for sign in (1, -1))
        return Slopes((up + down) / 2, float((up - down).norm().nan_to_num(torch.inf)))

    def _direction(self, tensor: Tensor) -> Tensor:
        direction = self._normal(tensor) * (tensor.abs().nan_to_num(0, 0, 0) if tensor.any() else 1)
        is_symmetric = tensor.ndim > 1 and tensor.shape[-1] == tensor.shape[-2] and _are_close(tensor, tensor.mT)
        return direction + direction.mT if is_symmetric else direction  # the function may be defined for no other

    def _normal(self, like: Tensor) -> Tensor:
        with private.DisableTorchDispatch():  # the fence would put the generator back
            return torch.randn(like.shape, generator=self._random, device="cpu").to(like)

    def _is_surrogate(self, output: Tensor) -> bool:
        """True for an identity, and for an output that takes only a few values."""
        flat = output.flatten()
        if any(torch.equal(flat, self._given[at].flatten().to(flat)) for at in self._held.trained):
            return True
        return bool(8 * len((glance := flat[:: 1 + len(flat) // 4_096]).unique()) <= len(glance))

    def _name_of(self, position: int) -> str:
        function = self._held.function
        has_context = function.setup_context is private.SingleLevelFunction.setup_context
        names = inspect.getargs(inspect.unwrap(function.forward).__code__).args[has_context:]
        return names[position] if position < len(names) else f"arg{position}"

    def _finding(self, position: int, claimed: Tensor, measured: Tensor) -> WrongGradient:
        held, worst = self._held, (claimed - measured).abs().argmax()
        code, dtype = inspect.unwrap(held.function.backward).__code__, str(self._dtype).removeprefix("torch.")
        source = f"{code.co_filename}:{_line_of_definition(code)}"
        names, slopes = (held.function.__name__, self._name_of(position)), (claimed[worst], measured[worst])
        return WrongGradient(*names, position, float(slopes[0]), float(slopes[1]), dtype, held.module, source)


def _line_of_definition(code: Any) -> int:
    """A function's first line is that of its first decorator."""
    with contextlib.suppress(OSError, StopIteration):
        lines, first = inspect.getsourcelines(code)
        return first + next(at for at, line in enumerate(lines) if line.lstrip().startswith("def "))
    return int(code.co_firstlineno)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _dot(one: Tensor | None, other: Tensor) -> Tensor:
    return (other * (0 if one is None else one)).sum().cpu().double()


def _distance(one: Tensor, other: Tensor) -> float:
    """It is relative to the larger of the two, and NaN if either is not finite."""
    return float((one - other).norm() / torch.maximum(one.norm(), other.norm()).clamp(min=1e-30))


def _are_close(one: Tensor, other: Tensor | None) -> bool:
    return other is not None and one.shape == other.shape and _distance(one, other) <= 1e-5
