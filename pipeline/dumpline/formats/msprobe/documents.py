"""The three JSON files of a rank's step."""

from typing import Any

from pydantic_core import from_json

from dumpline.blobs.source import Source
from dumpline.errors import BadFile
from dumpline.formats.failures import KILLED, read_within
from dumpline.formats.msprobe.order import as_ended

DUMP, CONSTRUCT, STACK, TENSORS, ERRORS = (
    "dump.json",
    "construct.json",
    "stack.json",
    "dump_tensor_data",
    "dump_error_info.log",
)
MAX_BYTES = 1 << 30


def read_bytes(source: Source, path: str, size: int) -> bytes:
    return read_within(source, path, size, MAX_BYTES)


def object_in(data: bytes) -> dict[str, Any]:
    """Raises BadFile."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        found = from_json(data, allow_inf_nan=True)
    except ValueError as error:
        if str(error).startswith("EOF"):
            raise BadFile(f"{'is cut short' if data else 'is empty'}. {KILLED}") from None
        raise BadFile(f"is not JSON in UTF-8: {error}") from None
    if not isinstance(found, dict):
        raise BadFile("is not a JSON object")
    return found


def read_records(source: Source, path: str, size: int) -> dict[str, Any]:
    return records_in(read_bytes(source, path, size))


def records_in(data: bytes) -> dict[str, Any]:
    """The records of a `dump.json` by name, in the order in which their calls ended. Raises BadFile."""
    return calls_in(data)[0]


def calls_in(data: bytes) -> tuple[dict[str, Any], dict[str, str]]:
    """The records, and the parents that their order shows better than `construct.json` does. Raises BadFile."""
    document = object_in(data)
    if document.get("level") == "L2":
        raise BadFile("is of level L2, which has no records. Dump with level L0, L1 or mix")
    if document.get("task") == "structure":
        raise BadFile("is of the task structure, which records no values. Dump with the task statistics or tensor")
    if not isinstance(records := document.get("data"), dict):
        raise BadFile('is not an msprobe dump: it has no "data" object')
    if not records:
        raise BadFile(f"holds no records. {KILLED}")
    is_of_cells = (document.get("framework"), document.get("level")) == ("mindspore", "L0")
    return as_ended(records) if is_of_cells else (records, {})
