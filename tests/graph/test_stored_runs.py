"""Graphs and compiler stages as users reach them: analyzed into a store, then asked about."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import dumpline
from dumpline.compat.mindinsight import GraphHandler
from dumpline.formats.mindspore.schema import message_class
from tests.cluster import Cluster
from tests.graph.sketch import sketch
from tests.servers import RedisServer
from tests.workers.rig import push

LOG = "Default/network-WithLossCell/_backbone-LeNet/gate-Gate/Log-op0"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def analyzed(corpus, store):
    return lambda name: dumpline.analyze(corpus / "mindspore" / name, store=store)


@pytest.fixture
def command(store):
    def run(*arguments, status=0):
        line = [sys.executable, "-m", "dumpline", *map(str, arguments), "--store", str(store)]
        done = subprocess.run(line, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout + done.stderr

    return run


def stage_text(*operators):
    lines = [f"  %{at}(y) = {each}\n      # In file net.py:{len(each)}/y/\n" for at, each in enumerate(operators)]
    name, body = f"main_{len(lines)}", "".join(lines)
    return f"# IR entry: @{name}\n%para1_x: <null>\nsubgraph @{name}() {{\n{body}  Return(%0)\n}}\n"


def write_stages(folder):
    folder.mkdir(parents=True)
    (folder / "00_parse_0000.ir").write_text(stage_text("Neg(%para1_x)"))
    (folder / "01_cast_0001.ir").write_text(stage_text("Neg(%para1_x)", "Cast(%0)"))
    (folder / "01_cast_0002.dot").write_text("digraph {}")
    (folder / "piece_0003.ir").write_text(stage_text("Abs(%para1_x)").replace("main", "bprop"))
    (folder / "02_keep_0004.ir").write_text(stage_text("Neg(%para1_x)", "Cast(%0)"))
    (folder / "03_fold_0005.ir").write_text(stage_text("Neg(%para1_x)"))
    return folder


def test_a_bare_graph_file_is_a_run_that_outlives_the_file(tmp_path, store, command):
    file = tmp_path / "net.pb"
    file.write_bytes(sketch(("Default/Neg-op0",), ("Default/\x1b[2JAbs-op0", 1)).SerializeToString())
    assert "only graphs" in command("analyze", file, status=3)
    file.unlink()
    assert [each["name"] for each in command("graph", "net.pb", "--json")["items"]] == ["Default"]
    assert command("graph", "net.pb", "Neg", "--export", "dot", "--depth", 1).count(" -> ") == 1
    text = command("node", "net.pb", "Neg") + command("search", "net.pb", "abs") + command("node", "net.pb", "Abs")
    assert text.count("Default/\\x1b[2JAbs-op0") == 3
    assert "\x1b" not in text
    assert "has no compiler stages" in command("passes", "net.pb", status=2)


def test_a_damaged_graph_file_is_a_problem_that_names_it(tmp_path):
    (tmp_path / "cut.pb").write_bytes(sketch(("Default/Neg-op0",)).SerializeToString()[:-20])
    run = dumpline.analyze(tmp_path / "cut.pb", store=tmp_path / "store")
    problem = run.verdict.problems[0]
    assert (problem.path, problem.reason[:12]) == (str(tmp_path / "cut.pb"), "is cut short")
    with pytest.raises(dumpline.NodeNotFound, match="has no graph"):
        run.graph()


def test_a_mindir_file_is_refused_by_name(tmp_path):
    (tmp_path / "net.mindir").write_bytes(b"\x0a\x011")
    with pytest.raises(dumpline.DumpNotFound, match=r"net\.mindir is a MindIR export"):
        dumpline.analyze(tmp_path / "net.mindir", store=tmp_path / "store")


def test_a_node_comes_with_the_statistics_of_its_inputs_and_consumers(analyzed, corpus):
    report = analyzed("nan").node("Log")
    assert (report.name, report.step, report.origins) == (LOG, 2, (("gate.level",),))
    (file,) = corpus.glob("mindspore/nan/rank_0/*/0/2/Log.*Log-op0.*input.0*.npy")
    assert report.inputs[0]["min"].to_pylist() == [np.load(file).min()]
    for edge, rows in zip(report.node.consumers, report.consumers, strict=True):
        assert rows.select(["node", "side", "step"]).to_pylist() == [{"node": edge.name, "side": "output", "step": 2}]
    assert analyzed("nan").node(LOG, step=1).tensors["nan_count"].to_pylist() == [0, 0]


def test_an_input_that_was_not_dumped_takes_its_producers_output(corpus, tmp_path):
    dump = shutil.copytree(corpus / "mindspore/nan", tmp_path / "nan", ignore=shutil.ignore_patterns("*.input.*"))
    report = dumpline.analyze(dump, store=tmp_path / "store").node("gate-Gate/Mul-op0", step=2)
    rows = report.inputs[[edge.name for edge in report.node.inputs].index(LOG)]
    assert rows.select(["node", "side", "nan_count"]).to_pylist() == [{"node": LOG, "side": "output", "nan_count": 1}]


def test_a_step_chooses_among_the_graphs_of_a_recompiled_run(analyzed):
    run = analyzed("recompiled")
    assert run.graph().graphs == ["0", "1"]
    ran = {row["step"]: row["graph"] for row in run.tensors(match="/Log-op").to_pylist()}
    assert set(ran.values()) == {"0", "1"}
    assert {step: run.node("Log", step=step).node.graph for step in ran} == ran
    assert run.node("fc1.weight").tensors.num_rows == 1


def test_a_stored_run_hands_out_a_graph_handler(analyzed, corpus):
    data = (corpus / "mindspore/nan/rank_0/graphs/ms_output_trace_code_graph_0.pb").read_bytes()
    fresh, stored = GraphHandler(), analyzed("nan").graph_handler()
    fresh.put({"kernel_graph0": message_class("ModelProto").FromString(data).graph})
    assert stored.graph_names == ["kernel_graph0"]
    assert stored.get({"name": LOG, "single_node": True}) == fresh.get({"name": LOG, "single_node": True})


def test_the_commands_search_walk_and_show_a_node(analyzed, command):
    analyzed("nan")
    page = command("search", "nan", "--category", "weight", "--offset", 5, "--limit", 5, "--json")
    assert (page["total"], len(page["items"])) == (7, 2)
    walked = command("node", "nan", "Log", "--walk", "ancestors", "--depth", 2, "--json")["items"]
    assert ("gate.level", -2) in [(each["name"], each["distance"]) for each in walked]
    node = command("node", "nan", "Log", "--json")
    assert (node["path"][-1], node["inputs"][0]["tensors"][0]["min"]) == (LOG.rpartition("/")[0], -1)
    assert "gate.level (through Load)" in command("node", "nan", "Log")
    assert "No node matches 'Lgo'" in command("node", "nan", "Lgo", status=2)


@pytest.mark.parametrize("name", ["save_graphs_1_10", "save_graphs_2_0", "save_graphs_2_10"])
def test_every_saved_file_is_listed_with_the_true_counts(analyzed, corpus, name):
    folder, run = corpus.resolve() / "mindspore" / name, analyzed(name)
    passes, truth = run.passes(), json.loads((folder / "TRUTH.json").read_text())["files"]
    by_file = {path.rpartition("/")[2]: stage for stage in passes.stages for path in stage.paths}
    assert by_file.keys() == {each.name for each in folder.iterdir()} - {"TRUTH.json", "nested_loops.mindir"}
    assert {file: (by_file[file].operators, by_file[file].subgraphs) for file in truth} == {
        file: (counts["numbered_nodes"], counts["subgraphs"]) for file, counts in truth.items()
    }
    numbers = [int(file.removesuffix(".ir")[-4:]) for file in by_file if file in truth]
    assert numbers == sorted(numbers)
    assert [each.path for each in passes.skipped] == [str(folder / "nested_loops.mindir")]
    assert (run.verdict.status, len(run.verdict.problems)) == ("incomplete", 1)
    assert passes.trace(type="TensorMove")[0].stage.endswith("_auto_monad_reorder")
    assert run.graph().graphs[0].endswith("_execute")


def test_a_stage_is_compared_and_traced_within_its_own_graph(tmp_path, command):
    command("analyze", write_stages(tmp_path / "ir"), status=3)
    listing = command("passes", "ir", "--json")
    assert [each["name"] for each in listing["stages"]] == ["00_parse", "01_cast", "piece", "02_keep", "03_fold"]
    assert listing["files"] == {"ir": 5, "dot": 1}
    assert "02_keep against 01_cast: 0 added, 0 removed, 0 changed" in command("passes", "ir", "keep")
    assert "- Default/Cast-op0  net.py:8" in command("passes", "ir", "03_fold_0005.ir")
    assert command("passes", "ir", "fold", "--against", "parse", "--json")["unchanged"] == 1
    for criterion in (("--type", "cast"), ("--source", "net.py:8")):
        events = [(each["event"], each["stage"]) for each in command("passes", "ir", *criterion, "--json")]
        assert events == [("appears", "01_cast"), ("vanishes", "03_fold")]
    assert command("search", "ir", "cast", "--stage", "01", "--json")["total"] == 1
    assert "first stage of its graph" in command("passes", "ir", "parse", status=2)
    assert "No stage matches 'zzz'" in command("passes", "ir", "zzz", status=2)


def test_a_worker_parses_stages_that_were_uploaded(tmp_path):
    folder = write_stages(tmp_path / "ir")
    with RedisServer(tmp_path / "redis") as redis, Cluster(tmp_path, broker=redis.url, store=redis.url) as cluster:
        push(cluster, folder, run="ir", upload=True)
        shutil.rmtree(folder)
        cluster.start_worker()
        cluster.wait_until_idle()
        passes = dumpline.open_run("ir", store=cluster.store).passes()
        assert [each.operators for each in passes.stages] == [1, 2, 1, 2, 1]
        assert [each.type for each in passes.diff("cast").added] == ["Cast"]


def test_a_broken_stage_is_a_problem_and_the_others_are_kept(tmp_path):
    folder = write_stages(tmp_path / "ir")
    (folder / "02_keep_0004.ir").write_text("")
    run = dumpline.analyze(folder, store=tmp_path / "store")
    assert run.verdict.problems[0].path == str(folder / "02_keep_0004.ir")
    assert [each.operators for each in run.passes().stages] == [1, 2, 1, None, 1]
    assert run.passes().diff("fold").before == "01_cast"
    (folder / "02_keep_0004.ir").unlink()
    assert len(dumpline.analyze(folder, store=tmp_path / "store").passes().stages) == 5
    assert len(dumpline.analyze(folder, store=tmp_path / "store", replace=True).passes().stages) == 4


def test_the_stages_of_another_compilation_are_another_attempt(tmp_path):
    folder = write_stages(tmp_path / "ir")
    before = dumpline.analyze(folder, store=tmp_path / "store").passes().stages
    (folder / "03_fold_0005.ir").replace(folder / "02_keep_0004.ir")
    for _ in range(2):
        run = dumpline.analyze(folder, store=tmp_path / "store")
    assert run.passes().stages == dumpline.analyze(folder, store=tmp_path / "fresh").passes().stages != before
    assert (run.attempt(0).passes().stages, len(run.verdict.attempts)) == (before, 2)


def test_each_rank_has_its_own_stages_but_two_jobs_are_refused(tmp_path):
    write_stages(tmp_path / "job/rank_0")
    (write_stages(tmp_path / "job/rank_1") / "03_fold_0005.ir").unlink()
    run = dumpline.analyze(tmp_path / "job", store=tmp_path / "store")
    assert [len(run.passes(rank=rank).stages) for rank in (0, 1)] == [5, 4]
    write_stages(tmp_path / "job/older")
    with pytest.raises(dumpline.DumpNotFound, match="holds 3 folders of compiler stages"):
        dumpline.analyze(tmp_path / "job", store=tmp_path / "store")
