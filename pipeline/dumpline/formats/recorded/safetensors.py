"""The header of a safetensors file, for writing one without holding its tensors."""

import json
from typing import Any

CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "complex64": "C64",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}


def entry(dtype: str, shape: tuple[int, ...], start: int, stop: int) -> dict[str, Any]:
    if dtype == "complex128":  # which the format lacks
        dtype, shape = "float64", (*shape, 2)
    return {"dtype": CODES[dtype], "shape": shape, "data_offsets": (start, stop)}


def header(entries: dict[str, Any], room: int = 0) -> bytes:
    """At least `room` bytes, and a multiple of 8."""
    text = json.dumps(entries, separators=(",", ":")).encode()
    text = text.ljust(max(room - 8, len(text) + -len(text) % 8))
    return len(text).to_bytes(8, "little") + text
