"""The tensors of which msprobe takes no statistics."""

from collections.abc import Container

import numpy as np

from dumpline.formats.msprobe.table import Table

_NARROW = ("float8", "float4", "hifloat8")
_OF_NARROW = "msprobe takes none of 8-bit and 4-bit floats. With the task tensor, Dumpline measures e4m3fn and e5m2"
_OF_XOR = "With summary_mode xor, msprobe gives only checksums, which serve to compare. With md5 it gives both"
_OF_OTHERS = "msprobe takes none of a tensor in Ascend's FRACTAL_NZ layout, nor of a meta or fake tensor"


def why_unmeasured(table: Table, rows: range, saved: Container[int]) -> str:
    """For those of `rows` that could hold NaN, and have neither statistics nor a file. Empty if there are none."""
    if not table.cells["max"].null_count:
        return ""
    silent = table.floats & np.asarray(table.cells["max"].is_null()) & np.asarray(table.cells["min"].is_null())
    lacking = [
        at for at in np.flatnonzero(silent).tolist() if at in rows and at not in saved and at not in table.scalars
    ]
    if not lacking:
        return ""
    dtypes, checksums = (table.described[name].to_pylist() for name in ("dtype", "fingerprint"))
    causes = (
        _OF_NARROW if dtypes[at].startswith(_NARROW) else _OF_OTHERS if checksums[at] is None else _OF_XOR
        for at in lacking
    )
    return ". ".join(dict.fromkeys(causes))


def never_saved(table: Table, row: int) -> bool:
    """True for a tensor in the FRACTAL_NZ layout, whose record names a file that msprobe doesn't write."""
    return not table.cells["max"][row].is_valid and not table.described["dtype"][row].as_py().startswith(_NARROW)
