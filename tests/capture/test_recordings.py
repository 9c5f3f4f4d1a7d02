"""The recorder with no framework, and the reader on what it writes and on what can become of that."""

import json
import math
import shutil
import subprocess
import sys
import threading

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import dumpline
from dumpline.capture.folder import STATUS_BYTES
from dumpline.capture.value_files import HEADER_BYTES
from dumpline.errors import BadArgument, BadFile, DumpNotFound, UnsupportedDtype
from dumpline.formats.recorded.graphs import parse_graph
from dumpline.formats.recorded.steps import decode_step, encode_step
from dumpline.graph.dataflow import Dataflow
from dumpline.model.spans import to_numbers, to_spans, without
from tests.cluster import wait_for

TENSORS = dumpline.DumpConfig.preset("sync")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "job"


@pytest.fixture
def analyze(path, tmp_path):
    return lambda where=path: dumpline.analyze(where, store=tmp_path / "store")


def record(path, steps=3, bad=None, size=8, **options):
    with dumpline.Recorder(path=path, **options) as recorder:
        for step in range(steps):
            recorder.log("x", np.full(size, math.nan if step == bad else step, np.float32))
            recorder.step()


def reasons(run):
    return [each.reason for each in run.verdict.problems]


def test_it_needs_no_framework_and_imports_neither_pyarrow_nor_protobuf(path):
    code = "import sys, dumpline; dumpline.Recorder(path=sys.argv[1]).log('x', [1.0]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "pyarrow", "google.protobuf"} & set(loaded.split())
    assert json.loads((path / "rank_0/recording.json").read_text())["closed"]
    assert load_file(path / "rank_0/steps_0/step_0.safetensors")["counts"].tolist() == [[1, 0, 0, 0, 0, 0]]


def test_any_array_is_measured_and_can_be_read_back(path, analyze):
    grid = np.arange(-6, 6).reshape(3, 4)
    arrays = {
        "number": np.array(2.5),
        "transposed": grid.astype(">f4").T,
        "half/brain 🧠": grid.astype(ml_dtypes.bfloat16),
        "flags": grid > 0,
        "complex": grid * 1j,
        "empty": np.zeros((0, 2), np.int8),
        **{f"many {number}": grid + number for number in range(300)},
    }
    with dumpline.Recorder(path=path, config=TENSORS) as recorder:
        for name, array in arrays.items():
            recorder.log(name, array)
        recorder.log("number", 7, role="weight")
    run = analyze()
    rows = run.tensors(step=0).to_pylist()
    assert (run.verdict.status, [row["node"] for row in rows]) == ("healthy", [*arrays, "number"])
    for row, array in zip(rows, arrays.values(), strict=False):
        expected = dumpline.stats(array)
        assert (row["shape"], row["max"], row["fingerprint"]) == (list(array.shape), expected.max, expected.fingerprint)
    for name in [*list(arrays)[:6], "many 299"]:
        np.testing.assert_array_equal(run.value(name, step=0).read(), arrays[name])
    assert (rows[-1]["role"], run.value("number", step=0, occurrence=1).read()) == ("weight", 7)
    assert load_file(max(path.rglob("*.values_*")))["index"].size


def test_a_logged_nan_is_found_on_its_rank_and_a_missing_rank_is_missed(path, analyze):
    for rank in (0, 2):
        record(path, bad=1 if rank else None, rank=rank, ranks=4)
    run = analyze()
    assert [(each.rank, each.step, each.node) for each in run.verdict.findings] == [(2, 1, "x")]
    assert reasons(run) == ["has no tensors for ranks 1, 3"]
    assert analyze(path / "rank_0").verdict.status == "healthy"


def test_watch_follows_a_recording_and_keeps_the_steps_that_made_room(path, tmp_path):
    store, done = tmp_path / "store", threading.Event()
    with dumpline.Recorder(path=path, config=TENSORS, max_bytes=STATUS_BYTES + 3 * HEADER_BYTES) as recorder:
        options = {"run": "job", "store": store, "until": done.is_set, "upload": True}
        watcher = threading.Thread(target=dumpline.watch, args=[path], kwargs=options, daemon=True)
        watcher.start()
        for count in (1, 2, 3):
            recorder.log("x", [1.0, count])
            recorder.step()
            wait_for(lambda n=count: store.exists() and [e.step_count for e in dumpline.runs(store=store)] == [n], "it")
        wait_for(lambda: dumpline.open_run("job", store=store).verdict.problems == [], "its diagnosis")
    done.set()
    watcher.join(60)
    assert not list(path.rglob("step_0.*"))
    shutil.rmtree(path)
    run = dumpline.open_run("job", store=store)
    assert (run.verdict.status, run.value("x", step=0).read().tolist()) == ("healthy", [1.0, 1.0])


def size_of(path):
    return sum(each.stat().st_size for each in path.rglob("*") if each.is_file())


def test_the_oldest_steps_make_room(path, analyze, caplog):
    record(path, 60, max_bytes=STATUS_BYTES + 10_000)
    assert size_of(path) <= STATUS_BYTES + 10_000
    assert len(caplog.records) == 1
    run = analyze()
    first = run.verdict.steps[0]
    assert (run.verdict.status, run.verdict.steps) == ("healthy", list(range(first, 60)))
    (caveat,) = run.verdict.caveats
    assert (f"removed steps 0-{first - 1} " in caveat, f"kept: steps {first}-59" in caveat) == (True, True)


def test_a_step_with_a_fault_never_makes_room(path, analyze):
    record(path, 60, bad=30, max_bytes=STATUS_BYTES + 10_000)
    assert size_of(path) <= STATUS_BYTES + 10_000
    run = analyze()
    assert [each.step for each in run.verdict.findings] == [30]
    assert 28 in run.verdict.steps
    assert any("-59: it could not be written: the recording has reached max_bytes" in each for each in reasons(run))


def test_values_that_do_not_fit_leave_their_statistics(path, analyze, caplog):
    record(path, size=100_000, config=TENSORS, max_bytes=STATUS_BYTES + HEADER_BYTES + 10_000)
    run = analyze()
    assert run.history("x")["max"].to_pylist() == [0, 1, 2]
    assert [each[:28] for each in reasons(run)] == ["has statistics but no values"] * 3
    assert (len(caplog.records), [*path.rglob("*values*")]) == (1, [])


def test_a_path_that_cannot_be_written_gives_one_warning(path, caplog):
    path.write_text("a file")
    record(path, config=TENSORS)
    assert ["Training goes on" in each.message for each in caplog.records] == [True]


def step_file(path):
    return path / "rank_0/steps_0/step_1.safetensors"


def rewrite(file, change):
    file.write_bytes(change(file.read_bytes()))


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: step_file(path).unlink(), "lists step 1, of which no file is there"),
        (lambda path: rewrite(step_file(path), lambda data: b""), "is empty"),
        (lambda path: rewrite(step_file(path), lambda data: data[:-3]), "is cut short"),
        (lambda path: rewrite(step_file(path), lambda data: data[:-40] + b"?" + data[-39:]), "match its digest"),
        (lambda path: rewrite(step_file(path), lambda data: data.replace(b'"2"', b'"3"')), "format version 3"),
        (lambda path: next(path.rglob("step_1.values_*")).unlink(), "is missing"),
        (lambda path: rewrite(next(path.rglob("step_1.values_*")), lambda data: data[:-1]), "is cut short"),
        (lambda path: rewrite(path / "rank_0/recording.json", lambda data: data[:40]), "is damaged"),
        (lambda path: (path / "rank_0/recording.json").unlink(), "cannot be read"),
        (lambda path: (step_file(path).parent / "step_1 (copy).safetensors").touch(), "no part of the recording"),
    ],
)
def test_damage_is_named_and_the_rest_is_read(path, analyze, damage, reason):
    record(path, config=TENSORS)
    damage(path)
    run = analyze()
    assert (run.verdict.status, [reason in each for each in reasons(run)]) == ("incomplete", [True])
    assert {0, 2} <= set(run.verdict.steps)


def test_litter_and_a_status_saved_on_windows_change_nothing(path, analyze):
    record(path)
    (step_file(path).parent / ".DS_Store").touch()
    (path / "train.log").touch()
    status = path / "rank_0/recording.json"
    status.write_text(json.dumps(json.loads(status.read_text()), indent=1), encoding="utf-8-sig", newline="\r\n")
    assert analyze().verdict.status == "healthy"


def test_a_newer_version_two_jobs_and_a_lone_step_are_refused(path, analyze):
    for name in ("a", "b"):
        record(path / name)
    with pytest.raises(DumpNotFound, match="more than one recording"):
        analyze()
    with pytest.raises(DumpNotFound, match="one step of a recording"):
        analyze(step_file(path / "a"))
    rewrite(path / "a/rank_0/recording.json", lambda data: data.replace(b'"version":2', b'"version":3'))
    with pytest.raises(DumpNotFound, match="format version 3"):
        analyze(path / "a")


@pytest.mark.parametrize("column", range(6))
def test_a_row_that_points_nowhere_is_refused(path, column):
    record(path)
    step = decode_step(step_file(path).read_bytes())
    step.arrays["rows"] = np.where(np.arange(6) == column, -2, step.arrays["rows"])
    with pytest.raises(BadFile, match="don't fit"):
        decode_step(encode_step(step))


def graph(*nodes):
    filled = [{"type": "T", "role": "activation", "outputs": [["float32", [2]]]} | each for each in nodes]
    return parse_graph(json.dumps({"nodes": filled, "stacks": []}).encode())


def test_an_edge_keeps_its_output_slot_and_a_micro_batch_has_its_own_nodes():
    pair = {"name": "split-op0", "outputs": [["float32", [1]], ["int64", [1]]]}
    found = graph(pair, {"name": "use-op0", "inputs": [[0, 1]]}, {"name": "use-op0", "micro_batch": 2})
    assert Dataflow(found).feeds(found.positions["use-op0"]) == [(0, (0, 1))]
    assert found.locate("use-op0", 2) == (found.positions["use-op0@2"], 0)


@pytest.mark.parametrize("second", [{"name": "a"}, {"name": "b", "inputs": [[1, 0]]}, {"name": "b", "role": "x"}])
def test_a_damaged_graph_is_refused(second):
    with pytest.raises(BadFile):
        graph({"name": "a"}, second)


@given(st.sets(st.integers(0, 30)), st.lists(st.tuples(st.integers(0, 30), st.integers(0, 5))))
def test_the_steps_that_are_lost_are_those_due_and_not_accounted_for(due, runs):
    taken = [(first, first + length) for first, length in runs]
    assert to_numbers(without(to_spans(due), taken)) == sorted(due - set(to_numbers(taken)))


@pytest.mark.parametrize(
    "options", [{"path": None}, {"level": "L1"}, {"rank": 2, "ranks": 2}, {"max_bytes": -1}, {"model": "net"}]
)
def test_bad_arguments_are_refused_before_anything_is_written(path, options):
    with pytest.raises(BadArgument):
        dumpline.Recorder(**{"path": path} | options)
    assert not path.exists()


def test_what_cannot_be_logged_is_refused(path):
    with dumpline.Recorder(path=path) as recorder:
        with pytest.raises(UnsupportedDtype):
            recorder.log("text", "a")
        with pytest.raises(BadArgument, match="printable"):
            recorder.log("two\nlines", 1)
        with pytest.raises(BadArgument, match="no role"):
            recorder.log("x", 1, role="loss")
