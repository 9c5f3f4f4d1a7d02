"""Why an operator made a non-finite value, as far as its inputs' statistics show."""

import math
from typing import Literal, NamedTuple

from dumpline.diagnosis.flow import LARGEST, Call, Row, Value, details_of, extreme_of, overflows
from dumpline.diagnosis.operators import ARITHMETIC, FILLS, plain_name

Why = Literal["argument", "cast", "exponent", "overflow", "division", "domain", "empty", "epsilon"]
TOO_LARGE = ("cast", "exponent", "overflow")

HUGE = 1e12
"""No healthy tensor comes near it, and a product of three such numbers overflows float32."""
_ZERO_IN_FLOAT16 = 2.0**-25
_LOWEST_INPUT = {"log": 0, "log2": 0, "log10": 0, "rsqrt": 0, "sqrt": 0, "pow": 0, "log1p": -1, "acosh": 1}
_DIVISOR = {"div": 1, "floordiv": 1, "mod": 1, "rdiv": 0, "reciprocal": 0, "addcdiv": 2}
_DIVISOR |= {"sqrtgrad": 0}  # MindSpore's reads the root, and divides by it
_BOUNDED = {"acos", "asin", "atanh", "erfinv"}
_CLASSIFYING, _IGNORED_LABEL = ("nllloss", "crossentropy"), -100
_GROWING = {"exp", "expm1", "exp2", "cosh", "sinh"}


class Reason(NamedTuple):
    why: Why
    text: str


def reason_for(call: Call, output: Value, certain: bool) -> Reason | None:
    """`certain` is whether all that the call read is known to have been finite."""
    name, first = plain_name(call.op_type), _rows(call).get(0)
    for label, number in _scalars(call).items():
        if isinstance(number, str) and not (FILLS.match(call.op_type) and number == "-Infinity"):
            return Reason("argument", f"its argument {label} is {number}")
    if name in _GROWING and first and first["max"] is not None:
        return Reason("exponent", f"its input has a maximum of {first['max']:g}")
    if call.forward and (found := _of_domain(call.forward)):
        return Reason(found.why, found.text.replace("its ", "its forward ", 1))
    return _of_domain(call) or _of_epsilon(call) or (_of_size(call, output, certain) if output.row else None)


def too_large(finite: Row | None, narrowed: Row) -> str:
    return f"reaches {extreme_of(finite):g}, and {narrowed['dtype']} ends at {LARGEST[narrowed['dtype']]:g}"


def is_unrecorded_cast(value: Value) -> bool:
    """Whether a value that no recorded call produced is explained by a cast of the one before it."""
    return bool(value.after and value.row and overflows(value.after.row, value.row))


def inputs_of(call: Call, certain: bool) -> str:
    """What can be said where there is no reason."""
    if not certain:
        return "not all of its inputs were dumped, so the cause may lie before it"
    if (largest := _largest(call)) is None:
        return "it read nothing non-finite"
    return f"its inputs were finite, with magnitudes up to {abs(extreme_of(largest)):g}"


def _of_domain(call: Call) -> Reason | None:
    name, rows = plain_name(call.op_type), _rows(call)
    slot = _DIVISOR.get(name, -1)
    if divisor := rows.get(slot):
        if zeros := divisor["zero_count"]:
            return Reason("division", f"its divisor holds {zeros:,} zero{'s' * (zeros != 1)}")
        if 0 in (divisor["min"], divisor["max"]):
            return Reason("division", "its divisor holds zero")
    elif _scalars(call).get(str(slot)) == 0:
        return Reason("division", "its divisor is zero")
    if any(at == 0 and value.row and not value.row["count"] for at, value in call.inputs):
        return Reason("empty", "its input is empty")
    if any(plain_name(each).startswith(_CLASSIFYING) for each in (call.op_type, *call.operators)) and any(
        row["min"] == row["max"] == _IGNORED_LABEL for row in rows.values()
    ):
        return Reason("empty", f"every label is {_IGNORED_LABEL}, which it ignores, so it takes the mean of nothing")
    first = rows.get(0)
    if not first or first["max"] is None or (name == "pow" and _has_whole_exponent(call)):
        return None
    if name in _LOWEST_INPUT and first["min"] <= _LOWEST_INPUT[name]:
        return Reason("domain", f"its input has a minimum of {first['min']:g}")
    if name in _BOUNDED and abs(extreme_of(first)) >= 1:
        return Reason("domain", f"its input runs from {first['min']:g} to {first['max']:g}")
    return None


def _has_whole_exponent(call: Call) -> bool:
    row = _rows(call).get(1)
    exponent = row["min"] if row and row["min"] == row["max"] else _scalars(call).get("1")
    return isinstance(exponent, int | float) and exponent >= 0 and exponent % 1 == 0


def _of_epsilon(call: Call) -> Reason | None:
    row = call.outputs[0].row if call.outputs and call.role == "optimizer" else None
    eps = details_of(row).get("eps")
    if not row or not isinstance(eps, int | float) or eps > _ZERO_IN_FLOAT16 * (row["dtype"] == "float16"):
        return None
    text = f"its eps of {eps:g} is zero in float16" if eps else "its eps is zero"
    zeros = sum(value.row["zero_count"] or 0 for _, value in call.inputs if value.row and value.role == "gradient")
    return Reason("epsilon", text + f", and its gradient holds {zeros:,} zero{'s' * (zeros != 1)}" * (zeros > 0))


def _of_size(call: Call, output: Value, certain: bool) -> Reason | None:
    assert output.row
    largest, dtype = _largest(call), output.row["dtype"]
    size = abs(extreme_of(largest))
    if size > LARGEST.get(dtype, math.inf):
        return Reason("cast", f"its input {too_large(largest, output.row)}")
    if not certain or not (ARITHMETIC.match(call.op_type) or size >= HUGE):
        return None
    verb = "overflowed" if ARITHMETIC.match(call.op_type) else "probably overflowed"
    if output.after and abs(before := extreme_of(output.after.row)) > size:
        return Reason("overflow", f"it {verb} {dtype}, having reached {before:g} in the loop's last turn")
    if largest is None:
        return None
    return Reason("overflow", f"it {verb} {dtype}, from finite inputs with magnitudes up to {size:g}")


def _largest(call: Call) -> Row | None:
    rows = [value.row for _, value in call.inputs if value.row and None not in (value.row["min"], value.row["max"])]
    return max(rows, key=lambda row: abs(extreme_of(row)), default=None)


def _rows(call: Call) -> dict[int, Row]:
    return {slot: value.row for slot, value in call.inputs if value.row and value.row["min"] is not None}


def _scalars(call: Call) -> dict[str, float | str]:
    """The numbers among its arguments, by position or name. Those that are not finite are words."""
    found = details_of(call.outputs[0].row if call.outputs else None).get("scalars")
    if isinstance(found, list):  # the Recorder lists them, and they follow the tensors
        return {str(at): each for at, each in enumerate(found, len(call.inputs))}
    return found if isinstance(found, dict) else {}
