"""What one iteration folder holds: a tensor per file or row of `statistic.csv`, or an operator per file of CANN's."""

import re
from typing import NamedTuple

from dumpline.blobs.source import Listing, Source
from dumpline.errors import BadFile
from dumpline.formats.ascend.folders import holds_models
from dumpline.formats.ascend.names import OVERFLOW_RECORD, RAW_TYPE, STATISTICS, WHOLE, is_binary, launch_of
from dumpline.formats.failures import is_litter, problem_of, read_within, without_litter
from dumpline.formats.mindspore import statistic
from dumpline.model.names import flatten
from dumpline.model.verdict import Problem

PARAMETER = "Parameter"
MAPPING = "mapping.csv"
MAX_MAPPING_BYTES = 256 << 20
MAX_ROW_PROBLEMS = 20

# An operator's name may hold dots, so the fields after it anchor the match. A copy's name, as in `(1).npy`, fails it.
FILE_NAME = re.compile(
    r"([^.]+)\.(.+)\.\d+\.\d+\.(\d{1,18})\.(?:in|(out))put\.(\d{1,6})\." rf"(?:(?:\w+\.){{0,2}}npy|\w+\.{RAW_TYPE})"
)
_ALIAS = re.compile(rf"\d+(?:\.npy|\.csv|\.{RAW_TYPE})?")
_MAPPED = re.compile(r"""^[ "]*(\d+(?:\.\w+)?)[ "]*[,;\t|][ "]*(.+\.\w+)""", re.MULTILINE)


class Entry(NamedTuple):
    """Entries sort into the order in which they were written."""

    timestamp: int
    line: int
    """In `statistic.csv`, or 0 for a tensor with a file of its own."""
    output: bool
    slot: int
    op_type: str
    op_name: str
    file: tuple[str, int, int]
    name: str
    """The file's real name, or for a row, that which a binary file with its ids would have."""


def holds_tensors(listing: Listing) -> bool:
    names = [name for name, _, _ in listing.files]
    if any(name.lower() == statistic.NAME or FILE_NAME.fullmatch(name) or is_binary(name) for name in names):
        return True
    return MAPPING in names and all(_ALIAS.fullmatch(name) for name in names if name != MAPPING and not is_litter(name))


def read_entries(source: Source, folder: str) -> tuple[list[Entry], list[Problem], list[tuple[str, int, int]]]:
    """Last come the files that are overflow records."""
    try:
        listing = source.list(folder)
    except OSError as error:
        return [], [problem_of(folder, error)], []
    entries: list[Entry] = []
    problems = without_litter(listing.unusable)
    problems += [
        Problem(f"{folder}/{name}", "is a folder, where only tensor files are expected")
        for name in listing.folders
        if not is_litter(name) and not holds_models(folder)
    ]
    others = _take_named(listing.files, {}, entries)
    records = [file for file in others if OVERFLOW_RECORD.fullmatch(file[0])]
    others = [file for file in others if not OVERFLOW_RECORD.fullmatch(file[0])]
    special = {file[0].lower(): file for file in others if file[0].lower() in (MAPPING, statistic.NAME)}
    others = [file for file in others if file not in special.values() and not is_litter(file[0])]
    if MAPPING in special:
        aliases = _aliases(source, f"{folder}/{special[MAPPING][0]}", special[MAPPING][1], problems)
        present = {file[0] for file in others}
        problems += [
            Problem(f"{folder}/{name}", f"is missing, though {MAPPING} names it") for name in aliases.keys() - present
        ]
        others = _take_named(others, aliases, entries)
    problems += [Problem(f"{folder}/{name}", _why_foreign(name)) for name, _, _ in others]
    if any(each.name.endswith(STATISTICS) for each in entries):  # an operator's values say more than its statistics
        launches = {each.name for each in entries if not each.name.endswith(STATISTICS)}
        entries = [each for each in entries if each.name in launches or each.name[: -len(STATISTICS)] not in launches]
    if statistic.NAME in special:
        rows = _rows(source, folder, special[statistic.NAME], problems)
        # A `full` dump has both, and the file says more.
        filed = {(flatten(each.op_name), each.output, each.slot) for each in entries}
        rows = [row for row in rows if not filed or (flatten(row.op_name), True, WHOLE) not in filed]
        entries += [row for row in rows if not filed or (flatten(row.op_name), row.output, row.slot) not in filed]
    entries.sort()
    return entries, problems, records


def _take_named(
    files: list[tuple[str, int, int]], aliases: dict[str, str], entries: list[Entry]
) -> list[tuple[str, int, int]]:
    """Returns the files that aren't named as tensors."""
    others = []
    parse, new = FILE_NAME.fullmatch, tuple.__new__  # this loop is most of the time that a scan takes
    for file in files:
        name = aliases.get(file[0], "") if aliases else file[0]
        if match := parse(name):
            op_type, op_name, timestamp, output, slot = match.groups()
            entries.append(new(Entry, (int(timestamp), 0, output is not None, int(slot), op_type, op_name, file, name)))
        elif (launch := launch_of(name)) and not OVERFLOW_RECORD.fullmatch(name):
            entries.append(Entry(launch.timestamp, 0, True, WHOLE, launch.op_type, launch.op_name, file, name))
        else:
            others.append(file)
    return others


def _aliases(source: Source, path: str, size: int, problems: list[Problem]) -> dict[str, str]:
    """The real names of the files whose names were too long."""
    try:
        text = read_within(source, path, size, MAX_MAPPING_BYTES).decode("utf-8-sig", errors="replace")
    except (BadFile, OSError) as error:
        problems.append(problem_of(path, error))
        return {}
    return dict(_MAPPED.findall("\n".join(text.splitlines())))


def _why_foreign(name: str) -> str:
    if _ALIAS.fullmatch(name):
        return f"has no row in {MAPPING}, so its operator is unknown"
    return "is not named as a MindSpore tensor file, {type}.{name}.{task}.{stream}.{time}.{side}.{slot}.{format}.npy"


def _rows(source: Source, folder: str, file: tuple[str, int, int], problems: list[Problem]) -> list[Entry]:
    path, entries, faults = f"{folder}/{file[0]}", [], []
    try:
        for line, row in statistic.read_rows(source, path, file[1]):
            if isinstance(row, BadFile):
                faults.append(str(row))
                continue
            try:
                timestamp, output, slot = statistic.place_in(row)
            except BadFile as error:
                faults.append(f"line {line:,} {error}")
            else:
                name = f"-.-.{row.get('taskid')}.{row.get('streamid')}.0"
                entries.append(Entry(timestamp, line, output, slot, row.get("op type", ""), row["op name"], file, name))
    except (BadFile, OSError) as error:
        problems.append(problem_of(path, error))
    if len(faults) > MAX_ROW_PROBLEMS:
        faults[MAX_ROW_PROBLEMS:] = [f"has {len(faults) - MAX_ROW_PROBLEMS:,} more rows that cannot be read"]
    problems += [Problem(path, fault) for fault in faults]
    return entries
