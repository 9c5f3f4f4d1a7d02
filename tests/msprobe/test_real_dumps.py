import json
import math
import shutil
import zipfile

import numpy as np
import pytest

import dumpline
from tests.cluster import Cluster
from tests.servers import RedisServer

GATE = "Module.module.blocks.1.gate.RootGate.forward.0"


@pytest.fixture
def dumps(corpus):
    return corpus / "msprobe"


def test_every_dump_gets_its_known_answer(dumps, analyze):
    truth = json.loads((dumps / "TRUTH.json").read_text())
    fault = truth["fault"]
    assert truth["dumps"].keys() == {each.name for each in dumps.iterdir() if each.is_dir()}
    for name, expected in truth["dumps"].items():
        verdict = analyze(dumps / name).verdict
        assert (list(verdict.steps), list(verdict.ranks), list(verdict.problems)) == (expected["steps"], [0, 1], [])
        found = [each for each in verdict.findings if each.severity != "note"]
        assert {each.node for each in verdict.findings if each.severity == "note"} <= {*truth["harmless"]["ops"]}
        if expected["origin"] is None:
            assert (verdict.status, found) == ("healthy", []), name
            continue
        assert [(each.rank, each.step, each.node) for each in found] == [
            (fault["rank"], fault["step"], expected["origin"])
        ], name
        assert found[0].evidence["spread"]["ranks"] == ([0, 1] if 2 in expected["steps"] else [1])
        if expected["origin"] == fault["op"]:
            assert found[0].source.endswith(fault["source"])
            assert "its input has a minimum of -0.00099" in found[0].summary


def test_each_tensor_of_a_record_is_a_row_with_its_statistics(dumps, analyze):
    folder = dumps / "healthy-statistics-mix/step1/rank1"
    rows = analyze(folder).tensors().to_pylist()
    written = []
    json.loads((folder / "dump.json").read_text(), object_hook=lambda each: written.append(each) or each)
    tensors = [each for each in written if "shape" in each]

    def finite(value):
        return float(value) if value is not None and math.isfinite(value) else None

    expected = [(each["shape"], *(finite(each[name]) for name in ("Max", "Min", "Mean", "Norm"))) for each in tensors]
    found = [tuple(row[name] for name in ("shape", "max", "min", "mean", "l2")) for row in rows]
    assert sorted(map(repr, found)) == sorted(map(repr, expected))
    assert sum(row["has_neg_inf"] for row in rows) == sum(each["Min"] == -math.inf for each in tensors) > 0
    assert {(row["rank"], row["step"], row["nan_count"]) for row in rows} == {(1, 1, None)}
    roles = {row["node"]: row["role"] for row in rows}
    assert [roles[name] for name in ("module.head.weight", "Torch.sqrt.0.backward", GATE)] == [
        "weight",
        "gradient",
        "activation",
    ]


def test_saved_values_are_measured_and_can_be_read(dumps, analyze):
    fault = json.loads((dumps / "TRUTH.json").read_text())["fault"]
    run = analyze(dumps / "nan-tensor-L0")
    values = run.value(GATE, step=1, rank=1).read()
    with zipfile.ZipFile(dumps / f"nan-tensor-L0/step1/rank1/dump_tensor_data/{GATE}.output.0.pt") as file:
        assert values.tobytes() == file.read(next(name for name in file.namelist() if name.endswith("data/0")))
    assert np.argwhere(np.isnan(values))[0].tolist() == fault["first_nan_index"]
    assert f"{fault['nan_elements']} NaN in {fault['elements']} values" in run.verdict.findings[0].summary
    assert run.value("module.head.weight", step=1, rank=1).read().shape == (32, 16)


def test_modules_are_scopes_and_edges_are_marked_as_inferred(dumps, analyze):
    node = analyze(dumps / "nan-statistics-mix").graph().node("Torch.sqrt.1.forward")
    assert node.scope == "module-TinyLM/blocks-Sequential/1-Block/gate-RootGate"
    assert [(each.name, each.inferred) for each in node.inputs] == [("Tensor.__add__.4.forward", True)]
    assert [(each.name, each.inferred) for each in node.consumers] == [("Tensor.__mul__.3.forward", True)]


def test_a_dump_that_begins_with_spoilt_weights_says_to_dump_earlier(dumps, analyze):
    (finding,) = [
        each for each in analyze(dumps / "nan-statistics-mix/step2").verdict.findings if each.severity == "fault"
    ]
    assert finding.node == "module.embed.weight"
    assert "Dump the steps before step 2" in finding.summary


def test_a_changed_checksum_of_a_weight_is_a_divergence(dumps, analyze, job):
    shutil.copytree(dumps / "healthy-statistics-L0-md5", job, copy_function=shutil.copyfile)
    document = json.loads((job / "step1/rank1/dump.json").read_text())
    document["data"]["Module.module.head.Linear.forward.0"]["parameters"]["weight"]["md5"] = "0badf00d"
    (job / "step1/rank1/dump.json").write_text(json.dumps(document))
    found = [(each.kind, each.rank, each.step, each.node) for each in analyze(job).verdict.findings]
    assert found == [("divergence", 1, 1, "module.head.weight")]


def test_workers_that_are_sent_the_files_give_the_same_result(dumps, analyze, tmp_path):
    local = analyze(dumps / "nan-tensor-L0")
    with (
        RedisServer(tmp_path / "redis") as redis,
        Cluster(tmp_path, broker=redis.url, store=str(tmp_path / "shared")) as cluster,
    ):
        cluster.start_worker()
        remote = dumpline.analyze(dumps / "nan-tensor-L0", store=cluster.store, broker=redis.url, upload=True)
    assert remote.verdict.findings == local.verdict.findings != []
    assert remote.tensors().to_pylist() == local.tensors().to_pylist()
