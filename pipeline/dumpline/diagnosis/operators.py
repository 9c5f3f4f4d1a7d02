"""What the diagnosis knows of operators by their type, whether MindSpore, msprobe or ATen spells it."""

import re
from functools import lru_cache

_HOOKED = re.compile(
    r"(Torch|Tensor|(?:Mint)?Functional|(?:Mint)?Distributed|Mint|Primitive|Jit|Module|Cell|NPU|Aten|VF|MindSpeed)\."
    r"(?:.*?\.)??([^.]+)(?:\.(backward|parameters_grad))?"
)
_ATEN = re.compile(r"(?:(?:aten|prims|c10d|_c10d_functional)(?:\.|::))?([^.]*).*")
_BACKWARD = re.compile(r"backward(?:data|\d+)?$")
_SAME = {
    "div": "realdiv truediv itruediv idiv divide truedivide",
    "rdiv": "rtruediv",
    "add": "iadd radd",
    "sub": "isub rsub subtract",
    "mul": "imul rmul multiply",
    "pow": "ipow power",
    "mod": "floormod fmod remainder",
    "floordiv": "floordivide",
    "reciprocal": "inv",
    "acos": "arccos",
    "asin": "arcsin",
    "acosh": "arccosh",
    "atanh": "arctanh",
    "clamp": "clip clipbyvalue",
    "cast": "to tocopy type typeas astype half float bfloat16 double int long",
    "softmax": "softmaxv2 softmaxext safesoftmax",
    "batchnorm": "nativebatchnorm nativebatchnormlegit cudnnbatchnorm",
    "receive": "recv irecv",
    "send": "isend",
}
_ALIASES = {alias: name for name, aliases in _SAME.items() for alias in aliases.split()}


@lru_cache(maxsize=4096)
def plain_name(op_type: str) -> str:
    """One lower-case spelling: `RealDiv`, `Tensor.__truediv__` and `aten.div.Tensor` are all `div`.

    A backward operator's ends with `grad`.
    """
    hooked, other = _HOOKED.fullmatch(op_type), _ATEN.fullmatch(op_type)
    spelled = hooked[2] if hooked else other[1] if other else op_type
    name, backward = _BACKWARD.subn("", spelled.replace("_", "").lower().removeprefix("foreach"))
    if name == "select" and spelled != "Select" and not op_type.startswith("Functional."):
        name = "slice"  # PyTorch's takes a view, and MindSpore's is `where`
    return _ALIASES.get(name, name) + "grad" * bool(backward or (hooked and hooked[3]))


def is_hooked(op_type: str) -> bool:
    """Whether a hook on a Python call recorded it, so that what ran before and after it may be unrecorded."""
    return _HOOKED.fullmatch(op_type) is not None


def is_module(op_type: str) -> bool:
    return op_type.startswith(("Module.", "Cell.", "Jit."))


class Family:
    """The operators whose plain name begins with a match of a pattern."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern)

    def match(self, op_type: str) -> bool:
        return self._pattern.match(plain_name(op_type)) is not None


COLLECTIVE = Family(
    r"seed$|allreduce|allgather|broadcast$|reducescatter|alltoall|neighborexchange|receive$|batchisendirecv"
)
SENDS = Family(r"send$")
SOFTMAX = Family(r".*(?:softmax|attention|logsumexp|crossentropy)")
"""Those that are meant to read -Inf."""
PROBABILITIES = Family(r"softmax$")
"""Those whose output is finite unless a whole row was masked. MindSpore's CPU kernel then gives -Inf, and not NaN."""
FILLS = Family(r".*(?:fill|select|where|triu|tril)|(?:new)?full|scalartensor")
DROPS = Family(r"maskedfill|maskedselect|select|where|nantonum|maximum$|minimum$|clamp")
"""Those that replace some of their input's values."""
POLES = Family(r"log(?:2|10|1p)?$|r?div$|reciprocal$|\w+grad$")
"""Those whose -Inf comes of a zero, and is no mask."""
ARITHMETIC = Family(
    r"(?:(?:batch)?matmul|(?:add|b|baddb)?mm|linear|dense|conv\w*|addn?|biasadd|sub|muls?|square|(?:reduce)?(?:sum|prod)|mseloss)"
    r"(?:ext)?(?:grad)?$|accumulategrad"
)
"""Those that only add and multiply, and so need an overflow to make anything non-finite."""
OVERFLOW_CHECKS = Family(r"isfinite|allfinite|(?:npuget)?floatstatus|ampforeachnonfinite")
OVERSIZED = Family(r"maskedselect$|unique")
"""Those whose output MindSpore dumps at the largest size that it could have had, with whatever was in memory."""
TO_INTEGERS = Family(r"cast$|arg(?:max|min)|topk|multinomial")
UPDATES = Family(r"(?:fused|sparse)*(?:apply(?!rot)|adam|sgd|lamb(?!da))")
"""Optimizers. They work in place, and their outputs may hold whatever was in memory."""
ALLOCATES = Family(r"(?:new)?empty")
"""Those whose output holds whatever was in memory."""
OVERWRITES = Family(r"(?:copy|fill|zero|normal|uniform|bernoulli|receive)$|allgather|reducescatter|alltoall")
"""Those whose first argument, in PyTorch, is a buffer that they don't read."""


def writes_in_place(op_type: str, slot: int) -> bool:
    """Whether that input is the one that the operator changes, or for a batch norm, one of its running statistics."""
    name = plain_name(op_type)
    if name.startswith("batchnorm") and "grad" not in name:
        return slot in (3, 4)
    return slot == 0 and (UPDATES.match(op_type) or name.startswith("assign"))
