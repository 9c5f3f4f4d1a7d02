"""`statistic.csv` in each generation, as spreadsheets save it, and damaged."""

import csv
import io
import re

import pytest

from dumpline.formats.mindspore import statistic
from tests.formats.dumps import causes, floats, put, rows_of

LEADING = "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape"
COUNTS = "Count,Negative Zero Count,Positive Zero Count,NaN Count,Negative Inf Count,Positive Inf Count,Zero Count"
DEFAULT = "Max Value,Min Value,L2Norm Value"


def table(columns, *cells, shape="[2,3]", start=1_700_000_000_000_000):
    """A row of another operator for each of `cells`."""
    rows = [
        f'Abs,Default_Abs-op{number},0,0,{start + number},output,0,24,float32,"{shape}",{each}\n'
        for number, each in enumerate(cells)
    ]
    return f"{LEADING},{columns}\n{''.join(rows)}"


@pytest.fixture
def read(rank, analyze):
    def write_and_analyze(text):
        put(rank.folder / "statistic.csv", text)
        return analyze()

    return write_and_analyze


def picked(row, expected):
    return {name: row[name] for name in expected}


# Each describes [[-4, 0, 1], [2, 2, 5]].
GENERATIONS = {
    "first": (
        table(f"Max Value,Min Value,Avg Value,{COUNTS}", "5,-4,1,6,1,4,0,0,0,1", shape="(2,3)"),
        {"mean": 1, "l2": None, "negative_count": 1, "zero_count": 1, "nan_count": 0},
    ),
    "middle": (
        table("Avg Value,Min Value,Max Value,NaN Count", "1,-4,5,0,", shape="(2,3)"),
        {"mean": 1, "l2": None, "negative_count": None, "nan_count": 0},
    ),
    "2.10": (table(DEFAULT, "5,-4,7.07107,"), {"mean": None, "l2": 7.07107, "nan_count": None}),
    "ACL": (
        "Op Type,Op Name,Task ID,Stream ID,Timestamp,Input/Output,Slot,Data Size,Data Type,Format,Shape,"
        "Max Value,Min Value,MD5 Value\n"
        f'Abs,Abs-op0,3,7,1700000000000000,Output,0,24,FLOAT,ND,"(2, 3)",5,-4,{"0123456789abcdef" * 2}\n',
        {"fingerprint": "0123456789abcdef"},
    ),
}


@pytest.mark.parametrize("generation", GENERATIONS)
def test_each_generation_gives_what_it_has_and_leaves_the_rest_null(read, generation):
    text, own = GENERATIONS[generation]
    expected = {"dtype": "float32", "shape": [2, 3], "count": 6, "min": -4, "max": 5, "std": None, **own}
    run = read(text)
    assert (run.verdict.status, [picked(row, expected) for row in rows_of(run)]) == ("healthy", [expected])


def test_the_negative_zero_count_is_the_count_of_values_below_zero(read):
    [row] = rows_of(read(table(f"Max Value,Min Value,{COUNTS}", "5,-4,6,3,2,0,0,0,1,")))
    assert (row["negative_count"], row["zero_count"]) == (3, 1)


@pytest.mark.parametrize(
    ("columns", "cells", "kinds"),
    [
        (DEFAULT, "nan,nan,nan,", {"has_nan"}),
        (DEFAULT, "-nan,-nan,-nan,", {"has_nan"}),
        (DEFAULT, "inf,0,inf,", {"has_pos_inf"}),
        (DEFAULT, "3,-inf,inf,", {"has_neg_inf"}),
        (DEFAULT, "3e+38,0,inf,", set()),
        ("Max Value,Min Value,Avg Value", "3,1,nan,", {"has_nan"}),
        ("Max Value,Min Value,Avg Value", "inf,-inf,nan,", {"has_pos_inf", "has_neg_inf"}),
        (f"Max Value,Min Value,Avg Value,{COUNTS}", "null,null,null,6,0,0,6,0,0,0", {"has_nan"}),
        (f"Max Value,Min Value,Avg Value,{COUNTS}", "2,1,1.5,6,0,5,0,1,0,0", {"has_neg_inf"}),
    ],
)
def test_non_finite_values_are_known_from_whatever_columns_there_are(read, columns, cells, kinds):
    run = read(table(columns, cells))
    [row] = rows_of(run)
    assert {name for name in ("has_nan", "has_pos_inf", "has_neg_inf") if row[name]} == kinds
    assert run.verdict.status == ("fault" if kinds else "healthy")


def test_the_statistics_of_an_empty_tensor_are_no_fault(read):
    run = read(table(DEFAULT, "-inf,inf,nan,", shape="[0,3]"))
    assert (run.verdict.status, [(row["count"], row["max"]) for row in rows_of(run)]) == ("healthy", [(0, None)])


def test_columns_that_cannot_show_a_nan_leave_the_run_incomplete(read):
    verdict = read(table("Count,Zero Count", "6,1,")).verdict
    assert verdict.status == "incomplete" and "Add max and min" in verdict.problems[0].reason


@pytest.mark.parametrize(("cell", "shape"), [("[]", []), ("()", []), ("(8)", [8]), ("(8,)", [8]), ("-8", [8])])
def test_shapes_are_read_in_each_spelling(read, cell, shape):
    assert rows_of(read(table(DEFAULT, "1,1,1,", shape=cell)))[0]["shape"] == shape


@pytest.mark.parametrize("spelling", ["Default_a-A_Abs-op0", "Default/a-A/Abs-op0", "Abs-op0"])
def test_an_operator_is_found_by_its_mangled_plain_or_short_name(rank, read, spelling):
    rank.graph(("Default/a-A/Abs-op0", "x"), parameters=["x"])
    [row] = rows_of(read(table(DEFAULT, "1,1,1,").replace("Default_Abs-op0", spelling)))
    assert row["node"] == "Default/a-A/Abs-op0"


def test_a_tensors_file_is_preferred_to_its_row(rank, read):
    rank.enter(0).tensor("Default/Abs-op0", floats(1, 3))
    rows = rows_of(read(table(DEFAULT, "3,1,3.16228,", "9,9,9,", start=1_800_000_000_000_000)))
    assert [(row["max"], row["std"]) for row in rows] == [(3, 1), (9, None)]


def rewritten(text, change=lambda cells: cells, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows(map(change, csv.reader(text.splitlines())))
    return stream.getvalue()


RESAVED = {
    "a byte order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,,\n"),
    "a title": lambda text: "Job 17\n" + text,
    "upper case": str.upper,
    "other spellings": lambda text: text.replace("NaN Count", "na_n_count").replace("Op Name", "OpName"),
    "tabs": lambda text: rewritten(text, delimiter="\t"),
    "quotes": lambda text: rewritten(text, quoting=csv.QUOTE_ALL),
    "decimal commas": lambda text: rewritten(text, delimiter=";").replace(".", ","),
    "the name last": lambda text: rewritten(text, lambda cells: [cells[0], *cells[2:13], cells[1]]),
    "a repeated header": lambda text: text + text.splitlines(keepends=True)[0],
}


@pytest.mark.parametrize("way", RESAVED)
def test_a_file_that_was_saved_again_reads_the_same(read, way):
    run = read(RESAVED[way](table("Max Value,Min Value,NaN Count", "2.5,-1e-07,0,", "7,0.25,0,")))
    found = [(row["shape"], row["max"], row["min"], row["nan_count"]) for row in rows_of(run)]
    assert (run.verdict.status, found) == ("healthy", [([2, 3], 2.5, -1e-7, 0), ([2, 3], 7, 0.25, 0)])


@pytest.mark.parametrize("mark", [",", ".", "\xa0"])
def test_whole_numbers_may_have_thousands_separators(read, mark):
    text = table("Max Value,Min Value,Count", '1,1,"1_152",').replace("1700000000000000", '"1_700_000_000_000_000"')
    run = read(re.sub(r"(?<=\d)_", mark, text))
    assert (run.verdict.status, [row["count"] for row in rows_of(run)]) == ("healthy", [1152])


def test_a_step_whose_times_a_spreadsheet_rounded_keeps_its_place(rank, analyze):
    for step in range(3):
        text = table(DEFAULT, f"{step},0,1,", start=1_798_220_470_000_000 + step)
        put(rank.launch(step).folder / "statistic.csv", text.replace("1798220470000001", "1.79822E+15"))
    assert [(row["step"], row["max"]) for row in rows_of(analyze())] == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("8,7,12.5,\n", "8", "is cut short"),
        ("12.5,\n", "12", "is cut short"),
        ("12.5,", "12.5,4,", "has 15 cells"),
        ("8,7", "#DIV/0!,7", "'#DIV/0!' for its max value"),
        ("01,output,0", "01,sideways,0", "IO of input or output"),
        ("01,output,0", '01,output,"1,000"', "may be thousands or decimals"),
        ("01,output,0", "01,output,0.5", "not a whole number"),
        ("8,7", '"1,234",7', "both points and commas"),
        ('"[2,3]",8', '"unknown",8', "impossible shape"),
        ('"[2,3]",8', '"[999999999999,999999999999]",8', "impossible shape"),
    ],
)
def test_a_bad_row_is_named_by_its_line_and_the_others_are_read(rank, read, old, new, cause):
    run = read(table(DEFAULT, "5,-4,7.5,", "8,7,12.5,").replace(old, new))
    reason = causes(run)[str(rank.folder / "statistic.csv")]
    assert reason.startswith("line 3 ") and cause in reason
    assert (run.verdict.status, [row["max"] for row in rows_of(run)]) == ("incomplete", [5])


@pytest.mark.parametrize("cells", ["1", "x,1,1,"])
def test_many_bad_rows_are_counted_and_not_listed(read, cells):
    reasons = [each.reason for each in read(table(DEFAULT, "1,1,1,", *[cells] * 50)).verdict.problems]
    assert len(reasons) == 21 and "has 30 more rows that cannot be read" in reasons


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "is empty"),
        ("name,score\nAda,3\n", "has no header row"),
        (table(DEFAULT, "1,1,1,").encode("utf-16"), "is not UTF-8"),
        (table(DEFAULT, "1,1,1,").replace("Slot", "Place"), "has no column 'slot'"),
        (table("Max Value,Max Value", "1,1,"), "'max value' twice"),
        (table(DEFAULT, '"' + "1" * 200_000), "cannot be parsed"),
        ("x" * 300_001, "the limit is 300,000"),
    ],
    ids=lambda each: each[:20] if isinstance(each, str) else "",
)
def test_an_unusable_file_is_a_problem_and_other_steps_are_read(rank, analyze, monkeypatch, data, cause):
    monkeypatch.setattr(statistic, "MAX_BYTES", 300_000)
    put(rank.enter(0).folder / "statistic.csv", table(DEFAULT, "1,1,1,"))
    bad = put(rank.enter(1).folder / "statistic.csv", data)
    run = analyze()
    assert cause in causes(run)[str(bad)]
    assert (run.verdict.status, run.verdict.steps) == ("incomplete", [0])
