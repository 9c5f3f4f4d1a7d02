"""The pickle in a `.pt` file, read as data: nothing that it names is imported or called."""

import pickletools
from typing import Any, NamedTuple

from dumpline.errors import BadFile
from dumpline.graph.checks import quote
from dumpline.kernel.dtypes import ITEMSIZE

MAX_BYTES = 1 << 16

_STORAGES = {
    "torch DoubleStorage": "float64",
    "torch FloatStorage": "float32",
    "torch HalfStorage": "float16",
    "torch BFloat16Storage": "bfloat16",
    "torch LongStorage": "int64",
    "torch IntStorage": "int32",
    "torch ShortStorage": "int16",
    "torch CharStorage": "int8",
    "torch ByteStorage": "uint8",
    "torch BoolStorage": "bool",
    "torch ComplexFloatStorage": "complex64",
    "torch ComplexDoubleStorage": "complex128",
}
_DTYPES = _STORAGES | {f"torch {name}": name for name in ITEMSIZE}
_TENSOR, _TENSOR_WITH_DTYPE = "torch._utils _rebuild_tensor_v2", "torch._utils _rebuild_tensor_v3"
_PARAMETER = "torch._utils _rebuild_parameter"
_ALLOWED = {
    *_DTYPES,
    _TENSOR,
    _TENSOR_WITH_DTYPE,
    _PARAMETER,
    "torch.storage UntypedStorage",
    "collections OrderedDict",
}
_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINUNICODE", "SHORT_BINUNICODE", "NONE"}
_CONSTANTS = {"NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_NOT_A_TENSOR = "doesn't hold one plain tensor"


class Saved(NamedTuple):
    dtype: str
    storage: str
    """Its member's name in the archive's `data` folder."""
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Named(NamedTuple):
    name: str


class _Applied(NamedTuple):
    function: _Named
    arguments: tuple[Any, ...]


def saved_tensor(pickle: bytes) -> Saved:
    """Raises BadFile."""
    try:
        built = _structure(pickle)
        if built.function.name == _PARAMETER:
            built = built.arguments[0]
        (_, kind, storage, *_), offset, shape, strides, _, _, *rest = built.arguments
        dtype = _DTYPES[(rest.pop(0) if built.function.name == _TENSOR_WITH_DTYPE else kind).name]
        whole = all(type(each) is int and each >= 0 for each in (offset, *shape, *strides))
        plain = built.function.name in (_TENSOR, _TENSOR_WITH_DTYPE) and type(storage) is str and not rest
        if whole and plain and len(shape) == len(strides):
            return Saved(dtype, storage, offset, tuple(shape), tuple(strides))
    except (ValueError, TypeError, LookupError, AttributeError):
        pass
    raise BadFile(_NOT_A_TENSOR)


def _structure(pickle: bytes) -> Any:
    """What the pickle would build, with its calls left unmade."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    for code, argument, _ in pickletools.genops(pickle):
        name = code.name
        if name in _LITERALS:
            stack.append(argument)
        elif name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif name == "MARK":
            marks.append(len(stack))
        elif name.startswith("TUPLE"):
            start = marks.pop() if name == "TUPLE" else -int(name[-1])
            stack[start:] = [tuple(stack[start:])]
        elif name == "GLOBAL":
            stack.append(_allowed(str(argument)))
        elif name == "STACK_GLOBAL":
            stack[-2:] = [_allowed(" ".join(stack[-2:]))]
        elif name == "REDUCE":
            stack[-2:] = [_Applied(*stack[-2:])]
        elif name not in ("PROTO", "FRAME", "BINPERSID", "STOP"):
            raise BadFile(_NOT_A_TENSOR)
    return stack[-1]


def _allowed(name: str) -> _Named:
    if name not in _ALLOWED:
        raise BadFile(f"names {quote(name.replace(' ', '.'))} in its pickle, and Dumpline loads only plain tensors")
    return _Named(name)
