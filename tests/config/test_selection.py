"""`analyze --config`, and the forecast of `config check`, against what MindSpore itself selected."""

import json

import numpy as np
import pytest

import dumpline
from dumpline import DumpConfig
from dumpline.api.configs import check_config
from tests import shell
from tests.config.mistakes import document
from tests.formats.dumps import Rank, floats


def places(run):
    return sorted((row["step"], row["node"], row["side"], row["slot"]) for row in run.tensors().to_pylist())


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    dumpline.analyze(shell.EXAMPLE, store=store, concurrency=1)
    return store


def check(tmp_path, store, run="sensors", **changes):
    (tmp_path / "config.json").write_text(json.dumps(document(**{"input_output": 2} | changes)))
    return check_config(tmp_path / "config.json", None, run, store)


def test_a_whole_dump_gives_what_mindspore_dumped_with_the_same_config(corpus, tmp_path):
    config, real = corpus / "mindspore/selected/dump_config.json", corpus / "mindspore/selected"
    selected = dumpline.analyze(corpus / "mindspore/nan", config=config, store=tmp_path, concurrency=1)
    assert places(selected) == places(dumpline.analyze(real, store=tmp_path, concurrency=1))
    assert selected.verdict.problems == []

    dumpline.analyze(corpus / "mindspore/healthy", store=tmp_path, concurrency=1)
    made, files = check_config(config, None, "healthy", tmp_path).forecast, list(real.glob("rank_0/*/0/1/*.npy"))
    assert made.tensors_per_step == len(files)
    assert made.bytes_per_step == sum(each.stat().st_size for each in files)


def test_a_replaced_run_follows_the_config_as_it_changes(tmp_path):
    def analyze(**settings):
        config = DumpConfig.preset(**settings) if settings else None
        return dumpline.analyze(shell.EXAMPLE, config=config, store=tmp_path, concurrency=1, replace=True)

    everything = places(analyze())
    assert (analyze(iteration="0-1").verdict.status, analyze(iteration="0-1").verdict.steps) == ("healthy", [0, 1])
    assert places(analyze(kernels=["sqrt"])) == [each for each in everything if "/Sqrt-op" in each[1]]
    assert analyze(kernels=["no such"]).verdict.status == "incomplete"
    assert analyze(iteration="9").verdict.status == "incomplete"
    assert places(analyze()) == everything


def test_damage_counts_only_in_what_is_selected(tmp_path):
    for rank in range(2):
        files = Rank(tmp_path / "dump", rank).settings().train(range(3))
    files[1].write_bytes(files[1].read_bytes()[:-3])

    def status(**settings):
        config = DumpConfig.preset(**settings)
        return dumpline.analyze(tmp_path / "dump", config=config, store=tmp_path / "store", replace=True).verdict.status

    assert status(kernels=["abs"]) == "incomplete"
    spared = [{"iteration": "0|2"}, {"support_device": [0]}, {"input_output": 1}, {"kernels": ["weight"]}]
    assert [status(**each) for each in spared] == ["healthy"] * 4


def test_plain_folders_are_selected_by_name(tmp_path):
    for step in range(2):
        (folder := tmp_path / f"dump/step_{step}").mkdir(parents=True)
        np.save(folder / "encoder.out.npy", floats(1, 2))
        np.save(folder / "decoder.out.npy", floats(np.nan))
        np.savez(folder / "more.npz", encoder_bias=floats(3), decoder_bias=floats(np.nan))
    config = DumpConfig.preset(kernels=["Encoder"], iteration=1)
    run = dumpline.analyze(tmp_path / "dump", config=config, store=tmp_path / "store")
    assert (run.verdict.status, run.verdict.steps, run.verdict.tensors) == ("healthy", [1], 2)


def test_the_forecast_is_the_size_of_the_files(tmp_path, store):
    made, files = check(tmp_path, store).forecast, list(shell.EXAMPLE.glob("rank_0/Sensors/0/0/*.npy"))
    assert (made.tensors_per_step, made.bytes_per_step) == (len(files), sum(each.stat().st_size for each in files))
    assert (made.steps, made.ranks, len(made.operators)) == (None, 1, made.of_operators)


@pytest.mark.parametrize(
    ("entry", "words"),
    [("Conv", "matches nothing in the run"), (shell.CULPRIT.lower(), f"Write {shell.CULPRIT}.")],
)
def test_an_entry_that_selects_nothing_is_a_mistake(tmp_path, store, entry, words):
    report = check(tmp_path, store, dump_mode=1, kernels=["sqrt", entry])
    (remark,) = report.remarks
    assert words in remark.text
    assert not report.ok
    assert [each.op_type for each in report.forecast.operators] == ["Sqrt"]


def test_a_name_from_the_saved_graph_is_put_right(corpus, tmp_path):
    run = dumpline.analyze(corpus / "mindspore/healthy", store=tmp_path / "store", concurrency=1)
    (name,) = set(run.tensors(match="Conv2DBackpropInput")["node"].to_pylist())
    (remark,) = check(tmp_path, tmp_path / "store", "healthy", dump_mode=1, kernels=[name]).remarks
    assert f"write {name.removesuffix('-op1')}-op0" in remark.text


def test_what_the_earlier_run_lacks_is_said(tmp_path):
    dumpline.analyze(shell.EXAMPLE, config=DumpConfig.preset(kernels=["sqrt"]), store=tmp_path / "store")
    report = check(tmp_path, tmp_path / "store", dump_mode=1, kernels=["matmul"], input_output=0)
    assert report.ok
    assert "didn't dump" in report.remarks[0].text
    assert "selects inputs" in report.remarks[1].text


def test_the_commands(tmp_path, store):
    file = tmp_path / "new.json"
    options = ["--path", "/data/dump", "--kernel", "sqrt", "--iteration", "0, 1", "--sides", "Outputs"]
    shell.dumpline("config", "new", *options, "-o", file)
    text = shell.dumpline("config", "check", file, "--run", "sensors", "--store", store).stdout
    assert "no mistakes" in text
    assert "1 tensor, 144 bytes per step" in text
    assert "2 steps, that is 288 bytes" in text
    verdict = shell.dumpline("analyze", shell.EXAMPLE, "--config", file, "--store", tmp_path / "store", "--json")
    assert shell.strict_json(verdict.stdout)["tensors"] == 2

    sample = shell.ROOT / "configs/dump/statistics.json"
    report = shell.strict_json(shell.dumpline("config", "check", sample, "--device", "cpu", "--json", status=1).stdout)
    assert (report["ok"], report["device"], report["remarks"][0]["severity"]) == (False, "CPU", "error")
    assert "has a dot" in shell.dumpline("config", "new", "--path", "/a.b", status=2).stderr
    assert "cannot be read" in shell.dumpline("config", "check", tmp_path / "none.json", status=2).stderr


def test_a_mode_that_needs_the_job_reads_everything_and_says_so(tmp_path, caplog):
    run = dumpline.analyze(shell.EXAMPLE, config=DumpConfig.preset(dump_mode=2), store=tmp_path, concurrency=1)
    assert run.verdict.tensors == len(list(shell.EXAMPLE.rglob("*.npy")))
    assert "dump_mode 2 works only in a job" in caplog.text
