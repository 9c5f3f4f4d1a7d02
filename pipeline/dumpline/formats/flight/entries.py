"""One entry of a dump, checked, and in the recorder's words."""

import math
import re
from functools import lru_cache
from typing import Any, NamedTuple

from dumpline.graph.stacks import Frame, pack_stack, user_frame

MAX_FRAMES, MAX_DIMENSIONS, MAX_TEXT = 256, 64, 500

_NAME = re.compile(r"(?:\w+:)?(\w*)(?: \d+(?:->|<-)(\d{1,7}))?", re.ASCII)
_OPS = (
    *("barrier", "all_reduce", "all_gather", "reduce_scatter", "all_to_all"),
    *("broadcast", "reduce", "gather", "scatter"),
)
"""Of those whose letters are in a name, the first is meant."""
_EVEN = re.compile(r"all_reduce|broadcast|reduce|_?(?:all_gather|reduce_scatter)(?:_base|_single)?")
"""Every rank's output has the same number of elements in these."""
_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "ComplexHalf": "complex32",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_PYTORCH = re.compile(r"(?:^|/)torch/(?:_\w+(?:/|\.py)|(?:distributed|autograd|nn|optim|utils)/)")


class Entry(NamedTuple):
    op: str
    group: str
    is_default_group: bool
    seq: int
    """The group's count of collectives. A message has that of the collective before it."""
    message_seq: int | None
    """The group's count of messages, or of batches of them. None in the versions that count them in `seq`."""
    peer: int | None
    """Its place in the group."""
    dtype: str
    count: int | None  # type: ignore[assignment]
    source: str | None
    ends_batch: bool
    """True if it only carries the state of the calls before it, which were coalesced and have none."""
    is_completed: bool
    is_retired: bool
    created: float
    discovered: float
    """When PyTorch last saw its state change, or 0."""
    timeout: float


def entry_of(fields: dict[str, Any], sources: dict[tuple[object, ...], str | None]) -> Entry:
    """`sources` remembers the stacks of one dump. Raises LookupError, TypeError, ValueError or AttributeError."""
    op, peer, is_even, is_batch = _operator(fields["profiling_name"])
    name, description = fields.get("process_group") or (str(_whole(fields["pg_id"])), "")
    sizes, dtypes = fields.get("output_sizes") or [], fields.get("output_dtypes") or ("",)
    count = _count(sizes[0]) if is_even and len(sizes) == 1 else None
    seen = (fields.get("time_discovered_started_ns"), fields.get("time_discovered_completed_ns"))
    is_completed = fields.get("state") == "completed"
    return Entry(
        op,
        text_of(name),
        description == "default_pg" or name == "0",
        _whole(fields["collective_seq_id" if "collective_seq_id" in fields else "seq_id"]),
        _whole(fields["p2p_seq_id"]) if "p2p_seq_id" in fields else None,
        peer,
        "" if count is None else _DTYPES.get(dtypes[0]) or text_of(dtypes[0]).lower(),
        count,
        _source(fields.get("frames") or [], sources),
        is_batch and not fields.get("input_sizes"),
        is_completed,
        bool(fields.get("retired", is_completed)),
        _whole(fields.get("time_created_ns") or 0) / 1e9,
        _whole(seen[1] or seen[0] or 0) / 1e9,
        _whole(fields.get("timeout_ms") or 0) / 1e3 or math.inf,
    )


@lru_cache(maxsize=1024)
def text_of(text: str) -> str:
    """Short, and fit to be stored and shown."""
    return "".join(letter if letter.isprintable() else "?" for letter in text[-MAX_TEXT:])


def _whole(number: object) -> int:
    if type(number) is not int or not 0 <= number < 1 << 63:
        raise ValueError
    return number


def _count(shape: list[int]) -> int:
    if len(shape) > MAX_DIMENSIONS:
        raise ValueError
    return _whole(math.prod(map(_whole, shape)))


@lru_cache(maxsize=1024)
def _operator(profiling_name: str) -> tuple[str, int | None, bool, bool]:
    """The operator, the peer, whether its size is the same on all ranks, and whether it is coalesced."""
    match = _NAME.match(text_of(profiling_name))
    assert match
    name, letters = match[1], match[1].lower().replace("_", "")
    op = next((op for op in _OPS if op.replace("_", "") in letters), name or "collective")
    return op, int(match[2]) if match[2] else None, bool(_EVEN.fullmatch(name)), name.endswith("coalesced")


def _source(frames: list[dict[str, Any]], sources: dict[tuple[object, ...], str | None]) -> str | None:
    """PyTorch writes each distinct frame once, so a stack is known by its frames' identities."""
    frames = frames[:MAX_FRAMES]
    if (key := tuple(map(id, frames))) not in sources:
        places = ((text_of(frame["filename"]), frame["line"]) for frame in frames)
        own = (Frame(file, _whole(line), "") for file, line in places if _is_job_code(file))
        frame = user_frame(pack_stack(own))
        sources[key] = str(frame) if frame else None
    return sources[key]


@lru_cache(maxsize=1024)
def _is_job_code(file: str) -> bool:
    """With TORCH_FR_CPP_STACK, a stack has native frames too."""
    return file.endswith(".py") and not _PYTORCH.search(file)
