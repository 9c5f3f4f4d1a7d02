"""Run a call in a process of its own, since a kernel that is given damaged arguments can crash or never end."""

import contextlib
import importlib.util
import json
import subprocess
from pathlib import Path
from typing import Any

from dumpline.errors import CannotReplay
from dumpline.processes import start_module
from dumpline.replay.answer import Output, Runs

MAX_SECONDS = 600
ANSWER, TENSORS, LOG = "answer.json", "tensors.pt", "log"


def input_file(folder: Path, number: int) -> Path:
    return folder / f"input_{number}"


def require_pytorch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise CannotReplay("A replay needs PyTorch, which is not installed here. Run `pip install torch`.")


def run_apart(folder: Path, document: Any, slot: int, *, save: bool) -> Runs:
    """The folder has the call's input files. With `save`, it gets all its tensors in PyTorch's own format."""
    order = json.dumps({"folder": str(folder), "call": document, "slot": slot, "save": save}).encode()
    with (folder / LOG).open("wb") as log, start_module("dumpline.replay.execution", log.fileno()) as child:
        try:
            child.communicate(order, MAX_SECONDS)
        except subprocess.TimeoutExpired:
            raise CannotReplay(f"The call was stopped after {MAX_SECONDS} seconds on the CPU.") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
    if child.returncode:
        last = (folder / LOG).read_bytes()[-300:].decode(errors="replace").strip().rpartition("\n")[2]
        how = f"signal {-child.returncode}" if child.returncode < 0 else f"status {child.returncode}"
        raise CannotReplay(f"The process that ran the call ended with {how}. {last}".strip())
    answer = json.loads((folder / ANSWER).read_text())
    if "error" in answer:
        raise CannotReplay(answer["error"])
    return Runs(**answer | {key: answer[key] and Output(**answer[key]) for key in ("own", "float64")})
