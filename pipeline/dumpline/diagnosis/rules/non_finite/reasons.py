"""Why a call made a non-finite value, as far as its inputs' statistics show."""

import math
from typing import Literal, NamedTuple

from dumpline.diagnosis.rules.non_finite.origins import Origin
from dumpline.graph.step import Call, Value
from dumpline.model.phrases import counted
from dumpline.model.rows import LARGEST, Row, cast_overflows, extreme_of

Why = Literal["argument", "cast", "exponent", "overflow", "division", "domain", "empty", "epsilon"]
Extreme = Literal["min", "max", "abs_min", "abs_max"]
TOO_LARGE = ("cast", "exponent", "overflow")

HUGE = 1e12
"""No healthy tensor comes near it, and a product of three such numbers overflows float32."""
_ZERO_IN_FLOAT16 = 2.0**-25
_LOWEST_INPUT = {"log": 0, "log2": 0, "log10": 0, "rsqrt": 0, "sqrt": 0, "pow": 0, "log1p": -1, "acosh": 1}
_DIVISOR_SLOT = {"div": 1, "floordiv": 1, "mod": 1, "rdiv": 0, "reciprocal": 0, "addcdiv": 2}
_DIVISOR_SLOT |= {"sqrtgrad": 0}  # MindSpore's reads the root, and divides by it
_BOUNDED = {"acos", "asin", "atanh", "erfinv"}
_IGNORED_LABEL = -100
_GROWING = {"exp", "expm1", "exp2", "cosh", "sinh"}
_PRODUCTS = {"prod", "reduceprod", "prodgrad"}


class Reason(NamedTuple):
    why: Why
    text: str
    dtype: str = ""
    """For an overflow, the type that was too narrow."""
    culprit: tuple[Row, Extreme] | None = None
    """The input that shows it, and in which of its elements."""


def reason_of(origin: Origin) -> Reason | None:
    if origin.how != "born" or not (call := origin.call):
        return None
    for label, number in _scalars(call).items():
        if isinstance(number, str) and not ("fills" in call.traits and number == "-Infinity"):
            return Reason("argument", f"its argument {label} is {number}")
    if _name(call) in _GROWING and (first := _rows(call).get(0)) and first["max"] is not None:
        extreme: Extreme = "max" if _name(call).startswith("exp") else "abs_max"
        return Reason("exponent", f"its input has a maximum of {first['max']:g}", culprit=(first, extreme))
    if call.forward and (found := _of_domain(call.forward)):
        return found._replace(text=found.text.replace("its ", "its forward ", 1))
    return _of_domain(call) or _of_epsilon(call) or _of_size(call, origin.value, origin.certain)


def too_large(finite: Row | None, dtype: str) -> str:
    return f"reaches {extreme_of(finite):g}, and {dtype} ends at {LARGEST[dtype]:g}"


def is_unrecorded_cast(value: Value) -> bool:
    """True if a value that no recorded call produced is explained by a cast of the one before it."""
    return bool(value.after and value.row and cast_overflows(value.after.row, value.row))


def inputs_of(call: Call, certain: bool) -> str:
    """What can be said where there is no reason."""
    if not certain:
        return "not all of its inputs were dumped, so the cause may lie before it"
    if (largest := _largest(call)) is None:
        return "it read nothing non-finite"
    return f"its inputs were finite, with magnitudes up to {abs(extreme_of(largest)):g}"


def _name(call: Call) -> str:
    """A module's arguments need not be those of the operator in it, so only an operator's are taken by their slots."""
    return "" if call.kind == "module" else call.facts.operator.name


def _of_domain(call: Call) -> Reason | None:
    name, first = _name(call), _rows(call).get(0)
    if found := _of_division(call) or _of_emptiness(call):
        return found
    if not first or first["max"] is None or (name == "pow" and _has_whole_exponent(call)):
        return None
    if name in _LOWEST_INPUT and first["min"] <= _LOWEST_INPUT[name]:
        return Reason("domain", f"its input has a minimum of {first['min']:g}", culprit=(first, "min"))
    if name in _BOUNDED and abs(extreme_of(first)) >= 1:
        return Reason("domain", f"its input runs from {first['min']:g} to {first['max']:g}", culprit=(first, "abs_max"))
    return None


def _of_division(call: Call) -> Reason | None:
    slot = _DIVISOR_SLOT.get(_name(call), -1)
    if not (divisor := _rows(call).get(slot)):
        return Reason("division", "its divisor is zero") if _scalars(call).get(str(slot)) == 0 else None
    if not (zeros := divisor["zero_count"]) and 0 not in (divisor["min"], divisor["max"]):
        return None
    text = f"its divisor holds {counted(zeros, 'zero') if zeros else 'zero'}"
    return Reason("division", text, culprit=(divisor, "abs_min"))


def _of_emptiness(call: Call) -> Reason | None:
    if any(given.slot == 0 and given.value.row and not given.value.row["count"] for given in call.inputs):
        return Reason("empty", "its input is empty")
    if "class_loss" in call.traits and any(row["min"] == row["max"] == _IGNORED_LABEL for row in _rows(call).values()):
        return Reason("empty", f"every label is {_IGNORED_LABEL}, which it ignores, so it takes the mean of nothing")
    return None


def _has_whole_exponent(call: Call) -> bool:
    row = _rows(call).get(1)
    exponent = row["min"] if row and row["min"] == row["max"] else _scalars(call).get("1")
    return isinstance(exponent, int | float) and exponent >= 0 and exponent % 1 == 0


def _of_epsilon(call: Call) -> Reason | None:
    row, eps = call.outputs[0].row if call.outputs and call.role == "optimizer" else None, call.details.get("eps")
    if not row or not isinstance(eps, int | float) or eps > (_ZERO_IN_FLOAT16 if row["dtype"] == "float16" else 0):
        return None
    text = f"its eps of {eps:g} is zero in float16" if eps else "its eps is zero"
    gradients = [value.row for value in call.read if value.row and value.role == "gradient" and value.row["zero_count"]]
    if not gradients:
        return Reason("epsilon", text)
    zeros = counted(sum(gradient["zero_count"] for gradient in gradients), "zero")
    return Reason("epsilon", f"{text}, and its gradient holds {zeros}", culprit=(gradients[0], "abs_min"))


def _of_size(call: Call, output: Value, certain: bool) -> Reason | None:
    if not output.row:
        return None
    largest, dtype = _largest(call), _narrowest_type(call, output.row)
    size, is_arithmetic = abs(extreme_of(largest)), "arithmetic" in call.traits
    is_cast = dtype != output.row["dtype"]
    culprit: tuple[Row, Extreme] | None = (largest, "abs_max") if largest else None
    if size > LARGEST.get(dtype, math.inf) and (is_arithmetic or not is_cast):
        return Reason("cast", f"its input {too_large(largest, dtype)}", dtype, culprit)
    if not certain or not (is_arithmetic or size >= HUGE):
        return None
    overflowed = f"it {'' if is_arithmetic else 'probably '}overflowed {dtype}{' under autocast' if is_cast else ''}"
    if output.after and abs(before := extreme_of(output.after.row)) > size:
        return Reason("overflow", f"{overflowed}, having reached {before:g} in the loop's last turn", dtype)
    if largest is None or not _could_overflow(call, dtype):
        return None
    return Reason("overflow", f"{overflowed}, from finite inputs with magnitudes up to {size:g}", dtype, culprit)


def _narrowest_type(call: Call, output: Row) -> str:
    """A module can compute in float16 and give float32, as its backward pass does for a weight under autocast."""
    if call.kind != "module" or output["dtype"] != "float32":
        return str(output["dtype"])
    rows = (row for one in (call, call.forward) if one for row in one.rows)
    return (
        "float16" if call.facts.autocast == "float16" or any(row["dtype"] == "float16" for row in rows) else "float32"
    )


def _could_overflow(call: Call, dtype: str) -> bool:
    """Sums of products of ordinary numbers cannot overflow a type with the range of float32."""
    if LARGEST.get(dtype, math.inf) < HUGE or call.facts.operator.name in _PRODUCTS:
        return True
    return any(abs(extreme_of(_largest(one))) >= HUGE for one in (call, call.forward) if one)


def _largest(call: Call) -> Row | None:
    rows = [value.row for value in call.read if value.row and None not in (value.row["min"], value.row["max"])]
    return max(rows, key=lambda row: abs(extreme_of(row)), default=None)


def _rows(call: Call) -> dict[int, Row]:
    return {given.slot: row for given in call.inputs if (row := given.value.row) and row["min"] is not None}


def _scalars(call: Call) -> dict[str, float | str]:
    """The numbers among its arguments, by position or name. Those that are not finite are words."""
    scalars = call.details.get("scalars")
    if isinstance(scalars, list):  # they follow the tensors
        return {str(slot): number for slot, number in enumerate(scalars, len(call.inputs))}
    return scalars if isinstance(scalars, dict) else {}
