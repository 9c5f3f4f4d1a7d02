"""The records in which the device says which task overflowed."""

import json
import struct
from collections.abc import Iterable
from typing import NamedTuple

from dumpline.blobs.source import Source
from dumpline.errors import BadFile
from dumpline.formats.ascend.container import read_header
from dumpline.formats.ascend.names import OVERFLOW_RECORD
from dumpline.formats.contract import Memo
from dumpline.formats.failures import is_litter, problem_of, read_within, without_litter
from dumpline.model.verdict import Problem

DEBUG_FILES = "debug_files"
MAX_BYTES = 1 << 20

_UNITS = {"DHA Atomic Add": (0, 512), "L2 Atomic Add": (128, 768), "AI Core": (256, 1040)}
"""Where each unit's model, stream and task ids begin in the payload, and where its status is."""
_NEWER = struct.pack("<I", 0x5A5A5A5A)
_NEWER_HEAD = struct.Struct("<8xI12x8x2Q")
"""After the mark and a version: whether it is valid, its unit and length, and a model's, a stream's and a task's id."""

File = tuple[str, int, int]


class Overflow(NamedTuple):
    timestamp: int
    stream: int
    task: int
    path: str


def read_records(source: Source, folder: str, files: Iterable[File]) -> tuple[list[Overflow], list[Problem]]:
    """Of those files that are overflow records."""
    found, problems = [], []
    for name, size, _ in sorted(files):
        if match := OVERFLOW_RECORD.fullmatch(name):
            path = f"{folder}/{name}"
            try:
                tasks = (_in_json if match[2] else _in_binary)(read_within(source, path, size, MAX_BYTES))
                if not tasks:
                    raise BadFile("is an overflow record in which no unit has a status")
                found += [Overflow(int(match[1]), *task, path) for task in sorted(tasks)]
            except (BadFile, OSError) as error:
                problems.append(problem_of(path, error))
    return found, problems


def read_debug_files(source: Source, memo: Memo, rank: str) -> tuple[dict[int, list[Overflow]], list[Problem]]:
    """The records that some releases keep apart from the tensors, by iteration."""

    def look(folder: str) -> tuple[list[Overflow], list[Problem]]:
        listing = source.list(folder)
        found, problems = read_records(source, folder, listing.files)
        names = [*listing.folders, *(name for name, _, _ in listing.files if not OVERFLOW_RECORD.fullmatch(name))]
        problems += [Problem(f"{folder}/{name}", "is not an overflow record") for name in names if not is_litter(name)]
        return found, problems + without_litter(listing.unusable)

    records, problems, root = {}, [], f"{rank}/{DEBUG_FILES}"
    try:
        present = DEBUG_FILES in memo.recall(rank, source.list).folders
        for name in sorted(memo.recall(root, source.list).folders) if present else ():
            if name.isascii() and name.isdecimal():
                records[int(name)], faults = memo.recall(f"{root}/{name}", look)
                problems += faults
            elif not is_litter(name):
                problems.append(Problem(f"{root}/{name}", f"doesn't fit the layout {DEBUG_FILES}/{{iteration}}"))
    except OSError as error:
        problems += [problem_of(root, error)] * (error.filename != rank)  # the rank's own is already among them
    return records, problems


def _in_binary(data: bytes) -> set[tuple[int, int]]:
    outputs = [each for each in read_header(lambda at, size: data[at : at + size], len(data)) if each.side == "output"]
    tasks = set()
    for output in outputs:
        payload = data[output.start : output.start + output.size]
        if payload.startswith(_NEWER):
            _require(payload, _NEWER_HEAD.size)
            valid, stream, task = _NEWER_HEAD.unpack_from(payload)
            tasks |= {(stream, task)} if valid == 1 else set()
            continue
        _require(payload, _UNITS["AI Core"][1] + 8)
        for ids, status in _UNITS.values():
            if struct.unpack_from("<Q", payload, status)[0]:
                _, stream, task = struct.unpack_from("<3Q", payload, ids)
                tasks.add((stream, task))
    return tasks


def _require(payload: bytes, needed: int) -> None:
    if len(payload) < needed:
        raise BadFile(f"is an overflow record of {len(payload):,} bytes, where at least {needed:,} are expected")


def _in_json(data: bytes) -> set[tuple[int, int]]:
    try:
        document = json.loads(data)
        if "magic" in document:
            unit = document["acc_list"]
            return {(int(unit["data"]["stream_id"]), int(unit["data"]["task_id"]))} if unit["valid"] == 1 else set()
        units = [document[name] for name in _UNITS if name in document]
        return {(int(unit["stream_id"]), int(unit["task_id"])) for unit in units if int(unit["status"])}
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise BadFile("is cut short, or is not an overflow record: each unit needs a status and its ids") from None
