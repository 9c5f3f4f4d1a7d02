"""Say where a thread stands, or where it raised, and what it is doing there."""

import linecache
import os
import re
import sysconfig
import traceback
from dataclasses import replace
from types import FrameType
from typing import Literal

from dumpline.blobs.redaction import redact
from dumpline.graph.stacks import Frame, pack_stack, user_frame
from dumpline.model.halts import Halt

MAX_FRAMES = 16
MAX_MESSAGE = 500

_OWN, _STANDARD = os.path.dirname(__file__), sysconfig.get_path("stdlib")
_WORK: dict[Literal["compiling", "saving"], re.Pattern[str]] = {
    "compiling": re.compile(r"/torch/(?:_dynamo/convert_frame|_inductor/compile_fx|utils/cpp_extension)\.py|/triton/"),
    "saving": re.compile(r"/torch/(?:serialization\.py|distributed/checkpoint/)|/safetensors/"),
}
_LOST_CONTACT = re.compile(
    r"gloo[/:]|\b[NH]CCL\b.*(?:timeout|timed out|remote process|abort)|monitoredBarrier|DistNetworkError"
    r"|Connection (?:closed|reset) by (?:peer|remote)|[Tt]imed out waiting \d+ ?ms"
    r"|Application timeout caused pair closure",
    re.DOTALL,
)
"""These are the backends' words. Their exceptions are plain `RuntimeError`s."""
_URL = re.compile(r"\w+://[^\s'\"]+")


def standing_at(halt: Halt, frame: FrameType | None) -> Halt:
    lines = [(one.f_code.co_filename, line) for one, line in traceback.walk_stack(frame)] if frame else []
    work = next((name for name, files in _WORK.items() if any(files.search(file) for file, _ in lines)), halt.work)
    return _at(replace(halt, work=work), lines)


def raised(halt: Halt, error: BaseException) -> Halt:
    lines = [(one.f_code.co_filename, line) for one, line in traceback.walk_tb(error.__traceback__)]
    whole = "".join(traceback.format_exception_only(error)).strip()
    text = _URL.sub(lambda url: redact(url[0]), whole[: 20 * MAX_MESSAGE])
    if len(text) > MAX_MESSAGE:  # one that a loader's worker has passed on ends with its cause
        text = f"{text.splitlines()[0][:200]} ... {text[-MAX_MESSAGE + 205 :].splitlines()[-1]}"
    halt = replace(halt, has_timed_out=bool(re.search("timed? ?out", text, re.IGNORECASE)))
    is_lost = isinstance(error, RuntimeError) and bool(_LOST_CONTACT.search(text))
    return _at(
        replace(halt, state="raised", error=_plain(" ".join(text.split())), is_lost_contact=is_lost), lines[::-1]
    )


def _at(halt: Halt, lines: list[tuple[str, int]]) -> Halt:
    frames = [Frame(_plain(file), line or 0, "") for file, line in lines if not file.startswith(_OWN)]
    own = [one for one in frames if "-packages/" in one.file or not one.file.startswith((_STANDARD, "<frozen "))]
    if not (user := user_frame(pack_stack(own))):
        return halt
    code = _plain(linecache.getline(user.file, user.line).strip()[:200])
    return replace(halt, source=str(user), code=code, stack=[str(frame)[-300:] for frame in frames[:MAX_FRAMES]])


def _plain(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\n", " ").replace("\0", " ")
