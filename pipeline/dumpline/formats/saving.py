"""Writing a tensor as a `.npy` file that NumPy loads."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dumpline.blobs.whole_files import whole_file
from dumpline.kernel.dtypes import elements


def save_npy(path: str | os.PathLike[str], dtype: str, shape: tuple[int, ...], blocks: Iterable[NDArray[Any]]) -> None:
    """From flat blocks in C order."""
    # NumPy has neither bfloat16 nor float8, and float32 holds every value of both.
    saved = elements("float32" if dtype.startswith(("bfloat", "float8")) else dtype, b"").dtype
    with whole_file(path, 0o660) as file, np.errstate(invalid="ignore"):
        header = {"descr": saved.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)  # type: ignore[no-untyped-call, unused-ignore]
        for block in blocks:
            file.write(block.astype(saved, copy=False).data)
