"""The processes that are Dumpline's own, as against a user's script or training job that imports it."""

import gc
import os
import subprocess
import sys
from collections.abc import Sequence

_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
"""NumPy would start a thread for each core, which nothing here uses."""
_replaced: dict[str, str | None] = {}


def start_module(module: str, output: int, handles: Sequence[int] = ()) -> "subprocess.Popen[bytes]":
    """A child that reads its orders from standard input, since any user of the machine can read its arguments.

    It has a session of its own, so a signal to the caller's process group passes it by. Not multiprocessing, whose
    children import the caller's script again.
    """
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.STDOUT,
        bufsize=0,
        pass_fds=handles,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))} | _ONE_THREAD,
        start_new_session=True,
    )


def given_environment() -> dict[str, str]:
    """The environment without what `take_process` has set."""
    return {name: value for name, value in (dict(os.environ) | _replaced).items() if value is not None}


def take_process() -> None:
    """Settings for the whole process."""
    _replaced.update({name: os.environ.get(name) for name in _ONE_THREAD if name not in _replaced})
    os.environ.update(_ONE_THREAD)
    gc.set_threshold(100_000)  # imports and scans make many objects and few cycles
    sys.meta_path.insert(0, _WithoutPandas())


class _WithoutPandas:
    """Where pandas is installed, Arrow loads it to see whether a list is a Series: a fifth of a small analysis."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("Dumpline's own processes don't load pandas", name=name)
