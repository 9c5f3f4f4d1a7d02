"""Real MindSpore dumps against their `TRUTH.json`, and against NumPy on their own files."""

import csv
import functools
import json
import math
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import dumpline
from dumpline.errors import DumpNotFound
from tests.formats.dumps import assert_describes, mangled, numpy_statistics, rows_of

TENSOR_DUMPS = ["healthy", "nan", "two_ranks", "selected", "recompiled", "oddities", "v2_0", "v1_10"]
STATISTIC_DUMPS = ["statistic", "statistic_default"]


@pytest.fixture(scope="module")
def dumps(corpus):
    return corpus / "mindspore"


@pytest.fixture(scope="module")
def analyzed(dumps, tmp_path_factory):
    return functools.cache(lambda path: dumpline.analyze(dumps / path, store=tmp_path_factory.mktemp("store")))


@pytest.fixture(scope="module")
def truth(dumps):
    return lambda name: json.loads((dumps / name / "TRUTH.json").read_text())


def load(path):
    """`numpy.load`, but for the two kinds of file that it gets wrong."""
    data = Path(path).read_bytes()
    header, _, payload = data[10:].partition(b"\n")
    if b"<E2" in header:
        words = np.frombuffer(payload, "<u2").astype("<u4") << 16
        return words.view("<f4").reshape([int(each) for each in header.split(b"(")[1].split(b")")[0].split(b",")[:-1]])
    values = np.load(path)
    return values if values.nbytes == len(payload) else np.frombuffer(payload, "<f4").reshape(values.shape)


def is_non_finite(row):
    return bool(row["has_nan"] or row["has_pos_inf"] or row["has_neg_inf"])


def test_no_dump_of_the_corpus_is_left_out(dumps):
    assert sorted(path.parent.name for path in dumps.glob("*/rank_0")) == sorted(TENSOR_DUMPS + STATISTIC_DUMPS)


@pytest.mark.parametrize("name", TENSOR_DUMPS)
def test_every_file_is_one_row_with_the_statistics_that_numpy_gives(dumps, analyzed, name):
    rows = rows_of(analyzed(name))
    assert sorted(row["path"] for row in rows) == sorted(map(str, (dumps / name).rglob("*.npy")))
    assert analyzed(name).verdict.problems == []
    for row in rows:
        assert_describes(row, load(row["path"]))
    identity = ("rank", "step", "graph", "node", "side", "slot", "occurrence")
    assert len({tuple(row[each] for each in identity) for row in rows}) == len(rows)


@pytest.mark.parametrize("name", ["healthy", "nan", "selected", "v2_0", "v1_10", *STATISTIC_DUMPS])
def test_the_steps_and_their_counts_of_non_finite_tensors_are_the_true_ones(analyzed, truth, name):
    known, rows = truth(name), rows_of(analyzed(name))
    assert analyzed(name).verdict.steps == known["steps"]
    found = {str(step): sum(is_non_finite(row) for row in rows if row["step"] == step) for step in known["steps"]}
    assert found == known.get("non_finite_files_per_step", known.get("non_finite_rows_per_step"))
    if size := known.get("files_per_step", known.get("rows_per_step")):
        assert Counter(row["step"] for row in rows) == dict.fromkeys(known["steps"], size)


@pytest.mark.parametrize("name", ["healthy", "selected", "recompiled"])
def test_a_sound_job_has_no_fault_or_warning(analyzed, name):
    verdict = analyzed(name).verdict
    assert (verdict.status, [each for each in verdict.findings if each.severity != "note"]) == ("healthy", [])


@pytest.mark.parametrize("name", ["nan", "v2_0", "v1_10", *STATISTIC_DUMPS])
def test_the_planted_nan_is_the_one_finding(dumps, analyzed, truth, name):
    first, verdict = truth(name)["first_non_finite"], analyzed(name).verdict
    [finding] = verdict.findings
    assert (verdict.status, verdict.problems, finding.kind) == ("fault", [], "non_finite")
    assert (finding.node, finding.rank, finding.step) == (first["operator"], first["rank"], first["step"])
    file, line = finding.source.rsplit(":", 1)
    assert "self.log(" in (dumps / "scripts" / Path(file).name).read_text().splitlines()[int(line) - 1]

    row = next(filter(is_non_finite, rows_of(analyzed(name))))
    assert (row["path"], row["side"], row["slot"]) == (str(dumps / name / first["file"]), first["io"], first["slot"])
    assert (row["dtype"], row["count"]) == (first["dtype"], first["elements"])
    assert row["nan_count"] == (None if name == "statistic_default" else first["nan"])


@pytest.mark.parametrize("name", ["nan", "v2_0", "v1_10"])
def test_the_nan_reaches_the_true_parameters_under_their_own_names(analyzed, truth, name):
    rows = rows_of(analyzed(name), step=truth(name)["first_non_finite"]["step"])
    reached = [row["node"] for row in rows if row["op_type"] == "Parameter" and is_non_finite(row)]
    expected = [each.replace("_", ".") for each in truth(name)["parameters_non_finite_at_end_of_that_step"]]
    assert sorted(reached) == expected


@pytest.mark.parametrize("name", TENSOR_DUMPS)
def test_every_operator_has_a_name_from_its_graphs_order_file(dumps, analyzed, name):
    for graph, nodes in _operators_by_graph(rows_of(analyzed(name), rank=0)).items():
        order = dumps / name / f"rank_0/execution_order/ms_execution_order_graph_{graph}.csv"
        assert nodes <= set(order.read_text().splitlines()[1:])


def _operators_by_graph(rows):
    found = {}
    for row in rows:
        if row["op_type"] != "Parameter":
            found.setdefault(row["graph"], set()).add(row["node"])
    assert found
    return found


@pytest.mark.parametrize("name", STATISTIC_DUMPS)
def test_a_statistic_row_agrees_with_the_tensor_that_it_was_made_from(analyzed, name):
    rows, originals = rows_of(analyzed(name)), rows_of(analyzed("nan"))
    identity = ("step", "node", "side", "slot", "dtype", "shape", "count")
    assert [[row[each] for each in identity] for row in rows] == [[row[each] for each in identity] for row in originals]
    for row, original in zip(rows, originals, strict=True):
        expected = numpy_statistics(load(original["path"]))
        assert row["has_nan"] == (expected["nan_count"] > 0)
        given = [] if row["has_nan"] else ["min", "max", "l2"]
        if name == "statistic":
            given += ["nan_count", "pos_inf_count", "neg_inf_count", "zero_count", "negative_count"]
        assert {each: row[each] for each in given} == pytest.approx({each: expected[each] for each in given}, rel=1e-5)


def test_the_ranks_part_at_the_true_operator_and_in_the_true_number_of_tensors(analyzed, truth):
    known, run = truth("two_ranks"), analyzed("two_ranks")
    [finding], first = run.verdict.findings, known["first_differing_output"]
    assert (finding.kind, finding.node) == ("divergence", first["operator"])
    assert (finding.rank, finding.step, run.verdict.steps) == (first["rank"], first["step"], known["steps"])
    for step, count in known["files_differing_from_rank_0"]["rank_1"].items():
        left, right = (
            {
                (row["node"], row["side"], row["slot"], row["fingerprint"])
                for row in rows_of(run, step=int(step), rank=n)
            }
            for n in (0, 1)
        )
        assert len(right - left) == count


def test_a_recompiled_job_has_its_true_steps_and_one_history(analyzed, truth):
    run = analyzed("recompiled")
    counters = [row for row in rows_of(run) if row["node"] == "global_step"]
    assert [(row["step"], row["graph"], Path(row["path"]).parent.name, row["max"] - 1) for row in counters] == [
        (each["true_step"], str(each["graph"]), str(each["folder"]), each["true_step"])
        for each in truth("recompiled")["runs_in_time_order"]
    ]
    history = run.history("conv1-Conv2d/Conv2D-op0").to_pylist()
    assert [(row["step"], row["shape"][0]) for row in history] == [(0, 2), (1, 2), (2, 3), (3, 2), (4, 2)]


def test_the_casts_have_their_true_values_and_only_the_one_to_float16_overflows(analyzed, truth):
    run = analyzed("oddities")
    casts = {row["dtype"]: row for row in rows_of(run, step=0) if (row["op_type"], row["side"]) == ("Cast", "output")}
    outputs = truth("oddities")["graphs"]["0"]["outputs"]
    assert sorted(casts) == sorted(map(str.lower, outputs))
    for dtype, texts in outputs.items():
        values = [{"True": "1", "False": "0"}.get(each, each) for each in texts]
        assert_describes(casts[dtype.lower()], np.array(values, float).reshape(2, 3))
    assert [(each.kind, each.node) for each in run.verdict.findings] == [("non_finite", casts["float16"]["node"])]


def test_the_files_that_numpy_misreads_have_their_true_values(dumps, analyzed, truth):
    graphs, folder = truth("oddities")["graphs"], dumps / "oddities"
    rows = {row["path"]: row for row in rows_of(analyzed("oddities"))}
    assert rows[str(folder / graphs["1"]["file"])]["dtype"] == "bfloat16"
    assert_describes(rows[str(folder / graphs["1"]["file"])], np.array(graphs["1"]["values"]))
    for file in graphs["7"]["files"]:
        row = rows[str(folder / file)]
        assert sum(map(math.isnan, np.load(folder / file).tolist())) == graphs["7"]["false_nans_from_numpy_load"]
        assert (row["min"], row["max"], row["nan_count"]) == (graphs["7"]["true_min"], graphs["7"]["true_max"], 0)


def test_renumbered_long_named_and_looping_operators_are_all_found(dumps, analyzed, truth):
    graphs, rows = truth("oddities")["graphs"], rows_of(analyzed("oddities"))
    renumbered = graphs["2"]["renumbered"]
    assert {row["node"] for row in rows if renumbered["file"] in row["path"]} == {renumbered["graph"]}

    [mapping] = (dumps / "oddities").rglob("mapping.csv")
    originals = dict(csv.reader(mapping.read_text().splitlines()))
    mapped = [row for row in rows if Path(row["path"]).name in originals]
    assert len(mapped) == graphs["3"]["mapped_files"]
    for row in mapped:
        original = originals[Path(row["path"]).name]
        assert mangled(row["node"]).rpartition("-op")[0] in original and f".{row['side']}.{row['slot']}." in original

    for place, count in graphs["4-6"]["outputs_in_one_folder"].items():
        turns = [row for row in rows if f"graph {row['graph']} {row['op_type']}" == place and row["side"] == "output"]
        assert [(row["step"], row["occurrence"]) for row in turns] == [(turns[0]["step"], n) for n in range(count)]


@pytest.mark.parametrize(
    ("name", "inside", "query"),
    [
        ("two_ranks", "rank_1", {"rank": 1}),
        ("two_ranks", "rank_1/LeNet/0/2", {"rank": 1, "step": 2}),
        ("nan", "rank_0/LeNet", {}),
        ("nan", "rank_0/LeNet/0", {}),
        ("nan", "rank_0/LeNet/0/2", {"step": 2}),
        ("recompiled", "rank_0/LeNet/0/3", {"step": 4}),
        ("statistic", "rank_0/LeNet/0/3", {"step": 3}),
        ("v2_0", "rank_0/LeNet/0/1", {"step": 1}),
    ],
)
def test_a_folder_inside_a_dump_gives_the_rows_that_the_whole_dump_has_for_it(analyzed, name, inside, query):
    part = analyzed(f"{name}/{inside}")
    assert part.verdict.problems == [] and part.verdict.tensors > 0
    assert rows_of(part) == rows_of(analyzed(name), **query)


def test_a_folder_above_a_dump_gives_the_same_verdict(dumps, analyzed, tmp_path):
    shutil.copytree(dumps / "nan", tmp_path / "above/2026/job")
    above, direct = analyzed(tmp_path / "above").verdict, analyzed("nan").verdict
    assert (above.status, above.tensors, above.problems) == ("fault", direct.tensors, [])
    assert [(each.node, each.step) for each in above.findings] == [(each.node, each.step) for each in direct.findings]


def test_a_folder_above_many_dumps_is_refused_with_their_paths(dumps, analyzed):
    with pytest.raises(DumpNotFound, match=f"holds {len(TENSOR_DUMPS + STATISTIC_DUMPS)} dumps") as refusal:
        analyzed(".")
    assert str(dumps / "nan") in str(refusal.value)
