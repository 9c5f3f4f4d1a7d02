"""Why an operator made a non-finite value, as far as its inputs' statistics show."""

import json

from dumpline.diagnosis.flow import LARGEST, Call, Row, Value, extreme_of
from dumpline.diagnosis.operators import FILLS, plain_name

_LOWEST_INPUT = {"log": 0, "log2": 0, "log10": 0, "rsqrt": 0, "sqrt": 0, "pow": 0, "log1p": -1, "acosh": 1}
_DIVISOR = {"div": 1, "floordiv": 1, "mod": 1, "rdiv": 0, "reciprocal": 0}
_BOUNDED = {"acos", "asin", "atanh", "erfinv"}
_GROWING = {"exp", "expm1", "exp2", "cosh", "sinh"}


def reason_for(call: Call, output: Value) -> str:
    """Empty if they show none."""
    if call.forward:
        return _of_domain(call.forward, plain_name(call.forward.op_type)).replace("its ", "its forward ", 1)
    name, first = plain_name(call.op_type), _rows(call).get(0)
    for label, number in _scalars(call).items():
        if isinstance(number, str) and not (FILLS.match(call.op_type) and number == "-Infinity"):
            return f"its argument {label} is {number}"
    if name == "cast" and output.row and abs(extreme_of(first)) > LARGEST.get(output.row["dtype"], float("inf")):
        return f"its input {too_large(first, output.row)}"
    if name in _GROWING and first and first["max"] is not None:
        return f"its input has a maximum of {first['max']:g}"
    return _of_domain(call, name)


def too_large(finite: Row | None, narrowed: Row) -> str:
    return f"reaches {extreme_of(finite):g}, and {narrowed['dtype']} ends at {LARGEST[narrowed['dtype']]:g}"


def inputs_of(call: Call, certain: bool) -> str:
    """What can be said where there is no reason."""
    if not certain:
        return "not all of its inputs were dumped, so the cause may lie before it"
    rows = [value.row for _, value in call.inputs if value.row and None not in (value.row["min"], value.row["max"])]
    if not rows:
        return "it read nothing non-finite"
    return f"its inputs were finite, with magnitudes up to {max(abs(extreme_of(row)) for row in rows):g}"


def _of_domain(call: Call, name: str) -> str:
    rows = _rows(call)
    slot = 0 if name == "sqrtgrad" else _DIVISOR.get(name, -1)  # MindSpore's reads the root, and divides by it
    if divisor := rows.get(slot):
        if zeros := divisor["zero_count"]:
            return f"its divisor holds {zeros:,} zero{'s' * (zeros != 1)}"
        if 0 in (divisor["min"], divisor["max"]):
            return "its divisor holds zero"
    elif _scalars(call).get(str(slot)) == 0:
        return "its divisor is zero"
    first = rows.get(0)
    if not first or first["max"] is None:
        return ""
    exponent = _scalars(call).get("1")
    if name == "pow" and isinstance(exponent, int | float) and exponent >= 0 and exponent % 1 == 0:
        return ""
    if name in _LOWEST_INPUT and first["min"] <= _LOWEST_INPUT[name]:
        return f"its input has a minimum of {first['min']:g}"
    if name in _BOUNDED and abs(extreme_of(first)) >= 1:
        return f"its input runs from {first['min']:g} to {first['max']:g}"
    return ""


def _rows(call: Call) -> dict[int, Row]:
    return {slot: value.row for slot, value in call.inputs if value.row and value.row["min"] is not None}


def _scalars(call: Call) -> dict[str, float | str]:
    """The numbers among its arguments, by position or name. Those that are not finite are words."""
    row = call.outputs[0].row if call.outputs else None
    found = json.loads(row["details"] or "{}").get("scalars") if row else None
    return found if isinstance(found, dict) else {}
