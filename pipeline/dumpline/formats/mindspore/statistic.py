"""`statistic.csv`, in each of its generations, and CANN's file for one operator. A spreadsheet may have saved them."""

import csv
import io
import math
import re
from collections.abc import Iterator

from dumpline.blobs.source import Source
from dumpline.errors import BadFile
from dumpline.formats.ascend.codes import dtype_spelled
from dumpline.formats.failures import read_within
from dumpline.formats.payload import MAX_DIMENSIONS
from dumpline.model.tensors import Reported, Tensor, is_float

NAME = "statistic.csv"
MAX_BYTES = 512 << 20

Row = dict[str, str]
"""Cells by the lower-case name of their column."""

_HEADER = r'(?im)^.{{0,4096}}?(?:{0}"? *([,;\t|])|([,;\t|])[ "]*{0})'
_HEADERS = {name: re.compile(_HEADER.format(name.replace(" ", "[ _-]?"))) for name in ("Op Name", "Data Type")}
_REQUIRED = ("io", "slot", "data type", "shape")
_COUNTS = {
    "nan_count": "nan count",
    "pos_inf_count": "positive inf count",
    "neg_inf_count": "negative inf count",
    "zero_count": "zero count",
    "negative_count": "negative zero count",  # despite its name, it counts the values below zero
}
_VALUES = ("min value", "max value", "avg value", "l2norm value")
_KNOWN = (*_REQUIRED, *_COUNTS.values(), *_VALUES, "op name", "op type", "timestamp", "count", "md5", "sha1")
_SPELLINGS = {"inputoutput": "io", "md5value": "md5", "l2norm": "l2norm value"}
_SPELLINGS |= {name.replace(" ", ""): name for name in _KNOWN}
_UNKNOWN = ("", "null", "none", "na", "n/a", "-")
_ALWAYS_FINITE = ("int", "uint", "bool", "string", "resource", "undefined")
_CROSSED = re.compile(r"\d{1,18}(?: ?[xX] ?\d{1,18})+")
_SIZE = re.compile(r"-?\d+")
_SHAPE = re.compile(r"[(\[]? *+(?:-?\d{1,18}(?: *+[,;] *+|(?= *+[)\]]|$)))* *+[)\]]?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'\s])\d{3}(?:\1\d{3}){0,4}")
_THOUSAND_OR_ONE = re.compile(r"[1-9]\d{0,2}[,.]000")
_UNGROUP = "Save the file without thousands separators"
_HASH = re.compile(r"[0-9a-fA-F]{32,}")
_OLD_MEAN_LIMIT = 20_000
"""The first generation averages larger tensors in pieces, and its result cannot be relied on."""


def read_rows(source: Source, path: str, size: int, named: bool = True) -> Iterator[tuple[int, Row | BadFile]]:
    """Each row with its line number. Unless `named`, the rows name no operator.

    Raises BadFile if the file as a whole cannot be used.
    """
    try:
        text = read_within(source, path, size, MAX_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadFile(f"is not UTF-8 text (byte {error.start:,}). Save it as CSV in UTF-8") from None
    anchor = "Op Name" if named else "Data Type"
    found = _HEADERS[anchor].search(text, 0, 1 << 16)
    if not found:
        raise BadFile(
            f"has no header row with {'an' if named else 'a'} {anchor} column" if text.strip() else "is empty"
        )
    skipped = text.count("\n", 0, found.start())
    lines = io.StringIO(text[found.start() :], newline="")
    reader = csv.reader(lines, delimiter=found[1] or found[2], skipinitialspace=True)
    try:
        first = next(reader)
        columns = _columns(first, named)
        shape, widths = columns.index("shape"), set[int]()
        end = len(text) - found.start()
        for cells in reader:
            if not "".join(cells).strip() or cells == first:
                continue
            line, cells = skipped + reader.line_num, _with_whole_shape(cells, shape)
            # The writer ends a row with a comma and a line feed, so the lack of both shows a cut in the last cell.
            cut = lines.tell() == end and text[-1] not in "\r\n" and widths == {len(cells) + 1}
            widths.add(len(cells))
            if len(cells) < len(columns) or cut:
                yield line, BadFile(f"line {line:,} is cut short: it has {len(cells) - cut} of {len(columns)} cells")
            elif "".join(cells[len(columns) :]).strip():
                yield line, BadFile(f"line {line:,} has {len(cells)} cells, but the header names {len(columns)}")
            else:
                yield line, dict(zip(columns, map(str.strip, cells), strict=False))
    except csv.Error as error:
        yield reader.line_num, BadFile(f"cannot be parsed from line {skipped + reader.line_num:,} on: {error}")


def _with_whole_shape(cells: list[str], shape: int) -> list[str]:
    """msprobe doesn't quote a shape such as (2,3), so its commas divide it into cells."""
    if shape < len(cells) and cells[shape].startswith(("(", "[")):
        last = next((at for at in range(shape, len(cells)) if cells[at].rstrip().endswith((")", "]"))), shape)
        cells[shape : last + 1] = [",".join(cells[shape : last + 1])]
    return cells


def _columns(cells: list[str], named: bool) -> list[str]:
    names = ["".join(filter(str.isalnum, cell.lower())) for cell in cells]
    while not names[-1]:
        names.pop()
    names = [_SPELLINGS.get(name, name) for name in names]
    if not named and "slot" not in names:
        names = ["slot" if name == "index" else name for name in names]
    if missing := [name for name in (*_REQUIRED, *["op name"] * named) if name not in names]:
        raise BadFile(f"has no column {', '.join(map(repr, missing))}")
    if twice := [name for name in _KNOWN if names.count(name) > 1]:
        raise BadFile(f"has the column {twice[0]!r} twice")
    return names


def place_in(row: Row) -> tuple[int, bool, int]:
    """The row's timestamp, whether it is of an output, and its slot."""
    side, slot = row["io"].lower(), _whole(row, "slot")
    if side not in ("input", "output") or slot is None or slot > 999_999 or row.get("op name") == "":
        raise BadFile("lacks an operator's name, a slot, or an IO of input or output")
    timestamp = _whole(row, "timestamp") or 0
    # A spreadsheet keeps a few digits of it, as in 1.79822E+15, which would put the step hours out of place.
    return 0 if "e" in row.get("timestamp", "").lower() else timestamp, side == "output", slot


def tensor_in(row: Row) -> Tensor:
    shape, dtype = _shape(row["shape"]), dtype_spelled(row["data type"])
    if 0 in shape:  # its statistics are whatever the writer makes of no values, such as 0/0
        return Tensor(dtype, shape, Reported(0, has_nan=False, has_pos_inf=False, has_neg_inf=False))
    count = _whole(row, "count")
    if count is None:
        count = math.prod(shape)
    if not 0 <= count < 1 << 63:
        raise BadFile(f"has the impossible shape {row['shape'][:80]!r}")
    counts = {field: _whole(row, column) for field, column in _COUNTS.items()}
    values = " ".join(filter(None, map(row.get, _VALUES)))
    if "," in values and "." in values:  # a comma is otherwise a decimal mark, and 1,234 would be read as 1.234
        raise BadFile(f"has both points and commas in its statistics, {values[:80]!r}. {_UNGROUP}")
    low, high, mean, l2 = (_number(row, column) for column in _VALUES)
    if "l2norm value" not in row and None not in counts.values() and count >= _OLD_MEAN_LIMIT:
        mean = None

    # One NaN makes every statistic NaN. An infinite norm shows nothing, because finite values can overflow it.
    poisoned = any(each is not None and math.isnan(each) for each in (low, high, l2))
    if mean is not None and None not in (_finite(low), _finite(high)):  # else +Inf and -Inf can make the mean NaN
        poisoned |= math.isnan(mean)
    bounded = low is not None and high is not None and not poisoned
    has_pos_inf = high == math.inf if bounded or high == math.inf else None
    has_neg_inf = low == -math.inf if bounded or low == -math.inf else None
    hashed = _HASH.fullmatch(row.get("md5") or row.get("sha1") or "")
    reported = Reported(
        count,
        min=_finite(low),
        max=_finite(high),
        mean=_finite(mean),
        l2=_finite(l2),
        fingerprint=int(hashed[0][:16], 16) if hashed else None,
        has_nan=_holds(counts["nan_count"], poisoned if poisoned or bounded else None),
        has_pos_inf=_holds(counts["pos_inf_count"], has_pos_inf),
        has_neg_inf=_holds(counts["neg_inf_count"], has_neg_inf),
        **counts,
    )
    flags = reported.has_nan, reported.has_pos_inf, reported.has_neg_inf
    if None in flags and not (any(flags) or is_float(dtype) or dtype.startswith(_ALWAYS_FINITE)):
        raise BadFile(f"has the unknown type {row['data type'][:40]!r}, and no statistics that rule out NaN and Inf")
    return Tensor(dtype, shape, reported)


def _shape(cell: str) -> tuple[int, ...]:
    if re.fullmatch(r"-\d{1,18}", cell):  # a spreadsheet takes (8) for an accountant's -8
        return (-int(cell),)
    sizes = _SIZE.findall(cell)
    if len(sizes) > MAX_DIMENSIONS or not (_SHAPE.fullmatch(cell) or _CROSSED.fullmatch(cell) or cell == "-"):
        raise BadFile(f"has the impossible shape {cell[:80]!r}")
    return tuple(map(int, sizes))


def _holds(count: int | None, otherwise: bool | None) -> bool | None:
    return otherwise if count is None else count > 0


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _number(row: Row, column: str) -> float | None:
    cell = row.get(column, "").lower()
    if cell in _UNKNOWN:
        return None
    try:
        return float({"true": "1", "false": "0"}.get(cell) or cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise BadFile(f"has {row[column][:40]!r} for its {column}, which is not a number") from None


def _whole(row: Row, column: str) -> int | None:
    cell = row.get(column, "")
    if cell.isascii() and cell.isdigit() and len(cell) < 19:
        return int(cell)
    if _THOUSAND_OR_ONE.fullmatch(cell):
        raise BadFile(f"has {cell!r} for its {column}, which may be thousands or decimals. {_UNGROUP}")
    if grouped := _GROUPED.fullmatch(cell):
        return int(cell.replace(grouped[1], ""))
    value = _number(row, column)
    if value is not None and not (0 <= value < 1e18 and value.is_integer()):
        raise BadFile(f"has {cell[:40]!r} for its {column}, which is not a whole number")
    return None if value is None else int(value)
