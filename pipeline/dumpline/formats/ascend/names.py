"""What the names of Ascend's files say."""

import re
from typing import NamedTuple

WHOLE = -1
"""Stands for the slot of a binary file, which holds all of an operator's tensors."""

STATISTICS = ".csv"
"""CANN adds this to a binary file's name where it writes the tensors' statistics in place of their values."""
RAW_TYPE = r"[A-Z][A-Z0-9_]{2,30}"
"""Ends the name of a file of one tensor's bare values."""

OVERFLOW_RECORD = re.compile(r"Opdebug\.Node_OpDebug(?:\.\d{1,18}){2}\.(\d{1,18})(?:\.\d{1,18})*(\.output\.\d\.json)?")
# Some chips append four numbers, and then only its length shows which is the time.
_BINARIES = (
    re.compile(r"([^.]+)\.(.+)\.(\d{1,18})\.(\d{1,18})\.(\d{13,18})(?:\.\d{1,18}){4}"),
    re.compile(r"([^.]+)\.(.+)\.(\d{1,18})\.(\d{1,18})\.(\d{1,18})"),
)
_TENSOR = re.compile(rf"(.+)\.(?:in|out)put\.\d+\.(?:(\w+)\.)?(?:(?:\w+\.)?npy|{RAW_TYPE})")
_DTYPE = re.compile(r"(?:b?float|bf|double|u?int|bool|complex)\d*", re.IGNORECASE)
_MICROSECONDS = 10**12


class Launch(NamedTuple):
    op_type: str
    op_name: str
    task: int
    stream: int
    timestamp: int


def launch_of(name: str) -> Launch | None:
    """Of a binary file, or of the statistics that stand in for one."""
    name = name.removesuffix(STATISTICS)
    match = name[-1:].isdecimal() and (_BINARIES[0].fullmatch(name) or _BINARIES[1].fullmatch(name))
    return Launch(match[1], match[2], *map(int, match.groups()[2:])) if match else None


def is_binary(name: str) -> bool:
    """Sure enough to take its folder for a dump, which `libz.so.1.2.13` must not be."""
    launch = launch_of(name)
    return launch is not None and launch.timestamp >= _MICROSECONDS


def task_of(name: str) -> tuple[int, int] | None:
    """The stream and task of any file of tensors."""
    tensor = _TENSOR.fullmatch(name)
    launch = launch_of(tensor[1] if tensor else name)
    return (launch.stream, launch.task) if launch else None


def format_of(name: str) -> str:
    """The format of a `.npy` or raw file, or nothing for the usual one."""
    tensor = None if ".DefaultFormat." in name else _TENSOR.fullmatch(name)
    return tensor[2] if tensor and tensor[2] and not _DTYPE.fullmatch(tensor[2]) else ""
