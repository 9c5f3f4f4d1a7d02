"""The processes that are Dumpline's own, as against a user's script or training job that imports it."""

import gc
import os
import sys


def take_process() -> None:
    """Settings for the whole process, to be made before NumPy and Arrow load."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread per core, which nothing here uses
    gc.set_threshold(100_000)  # imports and scans make many objects and few cycles
    sys.meta_path.insert(0, _WithoutPandas())


class _WithoutPandas:
    """Where pandas is installed, Arrow loads it to see whether a list is a Series: a fifth of a small analysis."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("Dumpline's own processes don't load pandas", name=name)
