"""Parse a recorded call's arguments. A recording is untrusted, so only what is checked here is passed on."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

from dumpline.errors import CannotReplay
from dumpline.kernel.dtypes import ITEMSIZE

MAX_BYTES = 2 << 30
MAX_ITEMS = 1_000
MAX_NESTING = 5
MAX_DIMENSIONS = 64
NARROW_CASTS = {f"torch.Tensor.{name}" for name in ("half", "bfloat16", "float")}
_NAME = r"[A-Za-z_]\w{0,99}"
_FUNCTION = rf"torch\.(?:ops\.aten\.(?:{_NAME}\.)?|(?:Tensor|nn\.functional|linalg|special|fft)\.)?{_NAME}"
_TEXT = r"[\w ,.>-]{0,200}"
"""This is enough for a mode such as `mean`, or for an equation of `einsum`."""
_CONSTANTS = {*ITEMSIZE, "strided", "contiguous_format", "preserve_format", "channels_last", "channels_last_3d"}
_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


@dataclass(frozen=True, slots=True)
class TensorArgument:
    """An argument that is one of the call's `tensors`."""

    number: int


@dataclass(frozen=True, slots=True)
class Constant:
    """An argument that is a dtype, a layout or a memory format, by its name in `torch`."""

    name: str


@dataclass(frozen=True, slots=True)
class Device:
    """An argument that names a device. It stands for the one on which the call is run."""


@dataclass(frozen=True, slots=True)
class TensorType:
    slot: int | None
    """This is the node's input that has its values. It is None if the call doesn't read them."""
    dtype: str
    shape: tuple[int, ...]
    requires_grad: bool
    of_forward: bool = False
    """True if the slot is that of a backward node's forward call."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * ITEMSIZE[self.dtype]


@dataclass(frozen=True, slots=True)
class Backward:
    """One of the autograd nodes that a function made, and the gradients that it was given."""

    node: str
    turn: int
    gradients: list[TensorArgument | None]


@dataclass(frozen=True, slots=True)
class Call:
    function: str
    args: list[Any]
    kwargs: dict[str, Any]
    tensors: list[TensorType]
    device: str
    autocast: str | None
    output: TensorArgument | int = 0
    """The faulty output is an argument that the call writes to, or the so-manyth tensor that it returns."""
    backward: Backward | None = None


def parse_call(document: Any, slot: int) -> Call:
    """`slot` is that of the faulty output. Raises CannotReplay."""
    try:
        call = _backward(document) if "forward" in document else _forward(document)
        place, number = document["outputs"][_index(slot, MAX_ITEMS)]
        _require(place == "returned" or (place == "written" and not call.backward))
        output = TensorArgument(_index(number, len(call.tensors))) if place == "written" else _index(number, MAX_ITEMS)
    except (ValueError, TypeError, LookupError, AttributeError):
        raise CannotReplay("The call's recorded arguments are damaged. Record the job again.") from None
    if (size := sum(tensor.nbytes for tensor in call.tensors)) > MAX_BYTES:
        raise CannotReplay(f"The call's tensors take {size:,} bytes, and a replay's limit is {MAX_BYTES:,}.")
    return replace(call, output=output)


def wider(dtype: str) -> str:
    """Return what a type, or any other constant, becomes in the float64 run."""
    if dtype.startswith(("float", "bfloat")):
        return "float64"
    return "complex128" if dtype.startswith("complex") else dtype


def not_allowed(function: str) -> CannotReplay:
    return CannotReplay(
        f"The call is of {function[:200]!a}, and a replay runs only PyTorch's own functions on tensors. "
        "To try it yourself, save its inputs with `dumpline value --save`."
    )


def _forward(document: Any) -> Call:
    function, autocast = document["function"], document["autocast"]
    if not re.fullmatch(_FUNCTION, function, re.ASCII):
        raise not_allowed(function)
    _require(autocast in (None, "float16", "bfloat16"))
    tensors = [_tensor(tensor) for tensor in _items(document["tensors"])]
    args = [_argument(argument, len(tensors)) for argument in _items(document["args"])]
    kwargs = {_text(name, _NAME): _argument(value, len(tensors)) for name, value in document["kwargs"].items()}
    return Call(function, args, kwargs, tensors, _text(document["device"], _NAME), autocast)


def _backward(document: Any) -> Call:
    call, (name, turn) = _forward(document["forward"]), document["node"]
    own = [_tensor(tensor) for tensor in _items(document["tensors"])]
    given = [_argument(argument, len(own)) for argument in _items(document["args"])]
    gradients = [None if one is None else TensorArgument(len(call.tensors) + one.number) for one in given]
    backward = Backward(_text(name, r"[\w:<> ,]{1,200}"), _index(turn, MAX_ITEMS), gradients)
    tensors = [replace(tensor, of_forward=True) for tensor in call.tensors]
    return replace(call, tensors=tensors + [replace(tensor, requires_grad=False) for tensor in own], backward=backward)


def _tensor(document: Any) -> TensorType:
    shape = tuple(_index(size, MAX_BYTES) for size in _items(document["shape"]))
    _require(len(shape) <= MAX_DIMENSIONS)
    if (dtype := _text(document["dtype"], _NAME)) not in ITEMSIZE:
        raise CannotReplay(f"The call takes a tensor of {dtype}, whose values a recording cannot hold.")
    slot = None if document["slot"] is None else _index(document["slot"], MAX_ITEMS)
    return TensorType(slot, dtype, shape, document["requires_grad"] is True)


def _argument(value: Any, tensors: int, depth: int = 0) -> Any:
    _require(depth <= MAX_NESTING)
    match value:
        case None | bool() | float():
            return value
        case int() if abs(value) <= 1 << 64:
            return value
        case str():
            return _text(value, _TEXT)
        case list():
            return [_argument(item, tensors, depth + 1) for item in _items(value)]
        case {"tuple": list(items)}:
            return tuple(_argument(items, tensors, depth))
        case {"slice": [_, _, _] as ends}:
            return slice(*_argument(ends, tensors, depth))
        case {"tensor": number}:
            return TensorArgument(_index(number, tensors))
        case {"float": str(name)}:
            return _NON_FINITE[name]
        case {"torch": str(name)} if name in _CONSTANTS:
            return Constant(name)
        case {"device": None}:
            return Device()
        case {"ellipsis": None}:
            return ...
        case {"unsupported": str(kind)}:
            raise CannotReplay(f"One of the call's arguments is a {kind[:100]!a}, which a recording cannot hold.")
    raise ValueError


def _items(value: Any) -> list[Any]:
    _require(isinstance(value, list) and len(value) <= MAX_ITEMS)
    return list(value)


def _index(value: Any, end: int) -> int:
    _require(type(value) is int and 0 <= value < end)
    return int(value)


def _text(value: Any, pattern: str) -> str:
    _require(re.fullmatch(pattern, value, re.ASCII))
    return str(value)


def _require(condition: object) -> None:
    if not condition:
        raise ValueError
