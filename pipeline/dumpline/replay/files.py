"""Put a script and its tensors where the user asked, and never in the place of another file."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from dumpline.errors import BadArgument


class ScriptFiles(NamedTuple):
    script: Path
    tensors: Path


def free_files(output: str | os.PathLike[str]) -> ScriptFiles:
    """Raises BadArgument unless both files can be made anew."""
    script = Path(output)
    if script.suffix != ".py":
        raise BadArgument(f"The script's name must end in .py, and {os.fspath(output)!r} doesn't.")
    if script.name == "torch.py":
        raise BadArgument("A script called torch.py would import itself in place of PyTorch. Choose another name.")
    if not script.parent.is_dir():
        raise BadArgument(f"There is no folder {script.parent} for the script.")
    files = ScriptFiles(script, script.with_suffix(".pt"))
    if taken := next(filter(os.path.lexists, files), None):
        raise BadArgument(f"{taken} exists already. Remove it, or choose another name.")
    return files


def write_files(files: ScriptFiles, text: str, tensors: Path) -> None:
    """It leaves both files or neither."""
    made = []
    try:
        with files.tensors.open("xb") as target, tensors.open("rb") as source:
            made.append(files.tensors)
            shutil.copyfileobj(source, target)
        with files.script.open("x", encoding="ascii") as script:
            made.append(files.script)
            script.write(text)
    except BaseException:
        for file in made:
            file.unlink()
        raise
