"""CANN's statistics, and the raw files of msprobe's kernel level."""

import ml_dtypes
import numpy as np
import pytest

from tests.ascend.writer import NARROW_DTYPES, container, tensor
from tests.formats.dumps import assert_describes, causes, put, rows_of

OWN = "Input/Output,Index,Data Size,Data Type,Format,Shape,Max Value,Min Value,Avg Value,Count,Nan Count,"
OWN += "Negative Inf Count,Positive Inf Count"
COPIED = "Op Type,Op Name,Task ID,Stream ID,Timestamp,Input/Output,Slot,Data Size,Data Type,Format,Shape"
LOG = "Log.Log_1.3.7.1735011096403740"
FINITE = "Input,0,24,DT_FLOAT,ND,2x3,4,-1,0.5,6,0,0,0"


@pytest.fixture
def folder(root):
    return root / "20241224113136/0/graph_1/1/0"


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


def copied(root, *cells, columns="Max Value,Min Value"):
    rows = (f"Abs,Abs-op0,3,7,1735011096403740,Output,{slot},8,{each}" for slot, each in enumerate(cells))
    return put(root / "rank_0/20241224113136/step_0/statistic.csv", lines(f"{COPIED},{columns}", *rows))


def test_the_types_and_shapes_of_cann_and_msprobe(root, analyze):
    expected = {
        "DT_FLOAT,NHWC,4x50x50x16": ("float32", [4, 50, 50, 16]),
        "DT_BF16,ND,-": ("bfloat16", []),
        "DT_DOUBLE,ND,": ("float64", []),
        "DT_FLOAT16,ND,16": ("float16", [16]),
        "DT_QINT8,ND,2x0": ("int8", [2, 0]),
        "DT_FLOAT8_E4M3FN,ND,1x2": ("float8_e4m3fn", [1, 2]),
        "FLOAT,NCHW,(2,3,4)": ("float32", [2, 3, 4]),
    }
    copied(root, *(f"{cells},2,1" for cells in expected))
    run = analyze()
    assert [(row["dtype"], row["shape"]) for row in rows_of(run)] == list(expected.values())
    assert (run.verdict.status, run.verdict.caveats, rows_of(run)[-1]["max"]) == ("healthy", [], 2)


@pytest.mark.parametrize(
    ("cells", "status"),
    [
        ("DT_INT64,ND,2,NA,NA", "healthy"),
        ("DT_FLOAT,ND,2,NA,NA", "incomplete"),
        ("DT_HIFLOAT8,ND,2,NA,NA", "incomplete"),
        ("-,ND,2,,", "incomplete"),
        ("-,ND,2,3,1", "healthy"),
        ("DT_BF16,ND,2,inf,1", "fault"),
        ("DT_FLOAT,ND,2x,3,1", "incomplete"),
    ],
)
def test_unknown_statistics_are_healthy_only_for_a_type_that_has_no_nan(root, analyze, cells, status):
    copied(root, cells)
    assert analyze().verdict.status == status


def test_statistics_of_a_padded_layout_come_with_a_caveat(root, analyze):
    copied(root, "DT_FLOAT16,FRACTAL_NZ,1x1x16x16,2,0")
    assert "include its padding" in analyze().verdict.caveats[0]


@pytest.mark.parametrize("name", [f"{LOG}.csv", f"{LOG}.1.0.0.2.csv", "8812.csv"])
def test_an_operators_own_file_gives_its_inputs_and_outputs(folder, analyze, name):
    put(folder / name, lines(OWN, FINITE, "Output,0,24,DT_FLOAT,ND,2x3,1.4,0,nan,6,2,0,0"))
    if name == "8812.csv":
        put(folder / "mapping.csv", f"{name},{LOG}.csv\n")
    run = analyze()
    found = [(row["side"], row["min"], row["nan_count"]) for row in rows_of(run)]
    assert (found, run.verdict.problems) == ([("input", -1, 0), ("output", 0, 2)], [])
    assert [(each.kind, each.node) for each in run.verdict.findings] == [("non_finite", "Log_1")]


def test_the_columns_that_cann_was_asked_for(folder, analyze):
    header = "Input/Output;Index;Data Size;Data Type;Format;Shape;Count;Max Value;Min Value;l2norm"
    put(folder / f"{LOG}.csv", f"\ufeff{header}\r\nOutput;1;8;DT_FLOAT;ND;2;2;4;\N{MINUS SIGN}3;5,0\r\n")
    (row,) = rows_of(analyze())
    assert (row["slot"], row["max"], row["min"], row["l2"], row["has_nan"]) == (1, 4, -3, 5, False)


def test_values_are_preferred_to_the_statistics_of_the_same_launch(folder, analyze):
    put(folder / f"{LOG}.csv", lines(OWN, FINITE))
    binary = put(folder / LOG, container([tensor(np.float32([1, 2]))]))
    assert [row["path"] for row in rows_of(analyze())] == [str(binary)]


@pytest.mark.parametrize(
    ("text", "cause", "rows"),
    [
        ("", "is empty", 0),
        (lines(OWN), "has a header and no rows", 0),
        (lines("a,b", "1,2"), "no header row with a Data Type column", 0),
        (lines(OWN, FINITE) + "Output,0,24,DT_FL", "line 3 is cut short", 1),
        (lines(OWN, FINITE, FINITE), "line 3 repeats input 0", 1),
        (lines(OWN, FINITE.replace("Input", "Sideways")), "line 2 lacks", 0),
    ],
)
def test_a_damaged_file_of_statistics_is_a_problem(folder, analyze, text, cause, rows):
    put(folder / "Abs.Abs_1.2.7.1735011096403700.csv", lines(OWN, FINITE))
    path = put(folder / f"{LOG}.csv", text)
    run = analyze()
    assert (run.verdict.status, len(rows_of(run))) == ("incomplete", 1 + rows)
    assert cause in causes(run)[str(path)]


@pytest.mark.parametrize("dtype", NARROW_DTYPES)
def test_a_binary_file_holds_narrow_floats(folder, analyze, dtype):
    values = np.array([[1.5, -0.25], [np.nan, 12]], getattr(ml_dtypes, dtype))
    put(folder / LOG, container(outputs=[tensor(values)]))
    (row,) = rows_of(analyze())
    assert row["dtype"] == dtype
    assert_describes(row, values.astype(np.float32))


@pytest.mark.parametrize(("spelled", "dtype"), [("BF16", ml_dtypes.bfloat16), ("FLOAT16", "f2"), ("QINT8", "i1")])
@pytest.mark.parametrize("mapped", [False, True])
def test_a_raw_file_has_the_type_that_ends_its_name(folder, analyze, spelled, dtype, mapped):
    values, name = np.array([3, -2, 0, 7], dtype), f"{LOG}.output.0.ND.{spelled}"
    put(folder / (f"77.{spelled}" if mapped else name), values.tobytes())
    put(folder / f"{LOG}.input.1.ND.UNDEFINED", b"")
    if mapped:
        put(folder / "mapping.csv", f"77.{spelled},{name}\n")
    run = analyze()
    (row,) = rows_of(run)
    assert (run.verdict.status, row["dtype"]) == ("healthy", values.dtype.name)
    assert_describes(row, values.astype(np.float32))
    assert run.value("Log_1", step=0).read().tolist() == values.tolist()


@pytest.mark.parametrize(
    ("ending", "size", "cause"),
    [
        ("ND.BF16", 3, "is cut short: 3 of 4"),
        ("ND.BF16", 0, "is empty"),
        ("ND.INT2", 4, "type int2"),
        ("FRACTAL_NZ.BF16", 512, "its padding"),
    ],
)
def test_a_raw_file_that_cannot_be_measured_is_a_problem(folder, analyze, ending, size, cause):
    path = put(folder / f"{LOG}.output.0.{ending}", bytes(size))
    assert cause in causes(analyze())[str(path)]
