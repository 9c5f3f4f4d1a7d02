"""An origin of non-finite values in words, claiming no more than its statistics show."""

from dumpline.diagnosis.flow import Call, Row, Value
from dumpline.diagnosis.trace import Origin
from dumpline.model.spans import describe
from dumpline.model.tensors import NAN, NEG_INF, POS_INF

_KINDS = ((NAN, "nan_count", "NaN"), (POS_INF, "pos_inf_count", "+Inf"), (NEG_INF, "neg_inf_count", "-Inf"))
_LARGEST = {"float16": 65504.0, "bfloat16": 3.38953e38, "float32": 3.40282e38, "float8_e4m3fn": 448.0}
_LOWEST_INPUT = {"Log": 0, "Log2": 0, "Log10": 0, "Rsqrt": 0, "Sqrt": 0, "Pow": 0, "Log1p": -1, "Acosh": 1}
_DIVISOR = {"Div": 1, "RealDiv": 1, "FloorDiv": 1, "Mod": 1, "FloorMod": 1, "Reciprocal": 0, "Inv": 0, "SqrtGrad": 0}
_GROWING = {"Exp", "Expm1", "Exp2", "Cosh", "Sinh"}


def summary_of(origin: Origin, step: int, previous: int | None) -> str:
    """`previous` is the dumped step before this one."""
    value, call = origin.value, origin.call
    held = amount(value)
    if origin.how == "state":
        if previous is None and call and call.op_type == "Parameter":
            return f"{value.name} holds {held} after step {step}, the first dumped: from its update, or from before it"
        if previous is None or value.earlier:
            first = f"step {step}" if previous is None else f"step {previous}"
            advice = "Check its initial value" if not step else f"Dump the steps before {first}"
            return f"{value.name} already holds {held} at {first}, so the cause lies before the dump. {advice}"
        if value.earlier is None:
            return f"{value.name} holds {held}, and no recorded operator shows where that came from"
        skipped = f". Dump {describe('step', [(previous + 1, step - 1)])}" if step > previous + 1 else ""
        return (
            f"{value.name} holds {held}; it was finite at step {previous}, and no recorded operator spoilt it{skipped}"
        )
    if origin.how in ("input", "constant") or call is None:
        return f"The {'constant' if origin.how == 'constant' else 'input'} {value.name} holds {held}"
    if not call.op_type:
        return f"{value.name} holds {held}. The dump records no operators, so this is the first such tensor by name"
    if origin.how == "gap":
        return f"{call.op_type} read {held} that no recorded operator produced"
    if origin.how == "received":
        return f"{call.op_type} received {held} from another rank, or overflowed in combining the ranks' values"
    made = _made(origin, call)
    if origin.mask:
        row = " Is a whole row masked?" if "oftmax" in call.op_type or call.op_type == "Sub" else ""
        return f"{made} from the -Inf of the mask {origin.mask.value.name}.{row}"
    return f"{made}; {_reason(call, value) or _inputs(call, origin.certain)}"


def note_of(origin: Origin, others: int) -> str:
    """For a harmless origin, which stands for `others` too."""
    value, call = origin.value, origin.call
    if call and call.op_type and origin.how in ("born", "masked", "received"):
        what = _made(origin, call)
    elif call and origin.how == "gap":
        what = f"{call.op_type} read {amount(value)}"
    else:
        what = f"{f'The {origin.how} ' * (origin.how in ('input', 'constant'))}{value.name} holds {amount(value)}"
    return f"{what}, {fate_of(origin)}" + f", as in {others:,} more like it" * (others > 0)


def fate_of(origin: Origin) -> str:
    """Why a harmless origin is so."""
    if origin.presumed:
        return "taken for a mask"
    return f"absorbed by {origin.absorbed_by.op_type}" if origin.absorbed_by else "never used"


def amount(value: Value) -> str:
    """For example `1 NaN in 8 values`."""
    row = value.row or {}
    kinds = [
        f"{row[count]:,} {word}" if row.get(count) else word for bit, count, word in _KINDS if (value.kinds or 0) & bit
    ]
    size = row.get("count", 0)
    return f"{' and '.join(kinds)} in {size:,} value{'s' * (size != 1)}"


def _made(origin: Origin, call: Call) -> str:
    value = origin.value
    if value.end == "state" and value.name != call.node:
        return f"{call.op_type} wrote {amount(value)} of {value.name}"
    if origin.certain or origin.mask or _reason(call, value):
        return f"{call.op_type} produced {amount(value)}"
    return f"The output of {call.op_type} holds {amount(value)}"


def _reason(call: Call, output: Value) -> str:
    rows = {slot: value.row for slot, value in call.inputs if value.row and value.row["min"] is not None}
    first = rows.get(0)
    if divisor := rows.get(_DIVISOR.get(call.op_type, -1)):
        if zeros := divisor["zero_count"]:
            return f"its divisor holds {zeros:,} zero{'s' * (zeros != 1)}"
        if 0 in (divisor["min"], divisor["max"]):
            return "its divisor holds zero"
    if not first or first["max"] is None:
        return ""
    if call.op_type in _LOWEST_INPUT and first["min"] <= _LOWEST_INPUT[call.op_type]:
        return f"its input has a minimum of {first['min']:g}"
    if call.op_type in ("ACos", "Asin", "Atanh", "Erfinv") and _magnitude(first) >= 1:
        return f"its input runs from {first['min']:g} to {first['max']:g}"
    if call.op_type in _GROWING:
        return f"its input has a maximum of {first['max']:g}"
    dtype = output.row["dtype"] if output.row else ""
    if call.op_type == "Cast" and _magnitude(first) > _LARGEST.get(dtype, float("inf")):
        extreme = max(first["min"], first["max"], key=abs)
        return f"its input reaches {extreme:g}, and {dtype} ends at {_LARGEST[dtype]:g}"
    return ""


def _inputs(call: Call, certain: bool) -> str:
    if not certain:
        return "not all of its inputs were dumped, so the cause may lie before it"
    rows = [value.row for _, value in call.inputs if value.row and None not in (value.row["min"], value.row["max"])]
    if not rows:
        return "it read nothing non-finite"
    return f"its inputs were finite, with magnitudes up to {max(map(_magnitude, rows)):g}"


def _magnitude(row: Row) -> float:
    return float(max(abs(row["min"]), abs(row["max"])))
