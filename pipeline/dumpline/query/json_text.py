"""Columns as strict JSON text, a whole column at a time."""

import json

import pyarrow as pa
import pyarrow.compute as pc

_TEXT = pa.large_string()
_NON_FINITE = {"nan": '"NaN"', "inf": '"Infinity"', "-inf": '"-Infinity"'}


def json_text(values: pa.Array) -> pa.Array:
    """Null where the value is."""
    kind = values.type
    if pa.types.is_struct(kind):
        fields = zip(kind, values.flatten(), strict=True)
        parts = [each for field, child in fields for each in (f",{json.dumps(field.name)}:", _filled(child))]
        text = _joined("{" + parts[0][1:], *parts[1:], "}")
        return pc.if_else(values.is_valid(), text, None) if values.null_count else text
    if pa.types.is_list(kind):
        offsets = pc.subtract(values.offsets, values.offsets[0])
        items = pa.ListArray.from_arrays(offsets, _filled(values.flatten()), mask=values.is_null())
        return _joined("[", pc.binary_join(items, pa.scalar(",", _TEXT)), "]")
    if not pa.types.is_string(kind) and not pa.types.is_floating(kind):
        return values.cast(_TEXT)
    coded = values.dictionary_encode()
    if pa.types.is_string(kind):
        return pa.array(map(json.dumps, coded.dictionary.to_pylist()), _TEXT).take(coded.indices)
    text = coded.dictionary.cast(_TEXT)
    for word, spelt in _NON_FINITE.items():
        text = pc.if_else(pc.equal(text, word), pa.scalar(spelt, _TEXT), text)
    # With its point, a whole number is still a float to whatever reads it.
    return pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")), _joined(text, ".0"), text).take(coded.indices)


def json_lines(batch: pa.RecordBatch) -> pa.Buffer:
    lines = _joined(json_text(batch.to_struct_array()), "\n")
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def _filled(values: pa.Array) -> pa.Array:
    return json_text(values).fill_null("null")


def _joined(*parts: str | pa.Array) -> pa.Array:
    typed = (pa.scalar(each, _TEXT) if isinstance(each, str) else each for each in (*parts, ""))
    return pc.binary_join_element_wise(*typed)
