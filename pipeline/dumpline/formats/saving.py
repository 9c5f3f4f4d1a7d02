"""Writing a tensor as a `.npy` file that NumPy loads."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dumpline.errors import BadArgument
from dumpline.kernel.dtypes import elements


def save_npy(path: str | os.PathLike[str], dtype: str, shape: tuple[int, ...], blocks: Iterable[NDArray[Any]]) -> None:
    """From flat blocks in C order. The file appears whole or not at all."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise BadArgument(f"Cannot save to {os.fspath(path)}. Name a file in a folder that exists.")
    # NumPy has neither bfloat16 nor float8, and float32 holds every value of both.
    saved = elements("float32" if dtype.startswith(("bfloat", "float8")) else dtype, b"").dtype
    draft = target.with_name(f".dumpline-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file, np.errstate(invalid="ignore"):
            np.lib.format.write_array_header_1_0(file, {"descr": saved.str, "fortran_order": False, "shape": shape})
            for block in blocks:
                file.write(block.astype(saved, copy=False).data)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
