"""Real jobs that are started again into their folders."""

import json
import shutil
import tempfile

import pytest
import torch

import dumpline
from tests.attempts.jobs import reach, told
from tests.frameworks.test_recorder_jobs import ended, start
from tests.servers import free_port

JOBS = "tests.frameworks.restarted_jobs"


def test_torchrun_s_restart_on_other_hosts_is_one_run_s_second_attempt(tmp_path):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--max-restarts", 1]
    ended(start(*launcher, "--master-addr", "127.0.0.1", "--master-port", free_port(), "-m", JOBS, "elastic", tmp_path))
    (listed,) = dumpline.runs(store=tmp_path / "store")
    run = dumpline.open_run(listed.run, store=tmp_path / "store")
    assert (run.verdict.status, reach(run)) == ("healthy", [([0, 1], 0, 3, 2), ([0, 1], 2, 5, None)])
    assert (told(run), run.verdict.findings[0].node) == ([("warning", 0, 1, 3)], "1/log-op0")
    assert run.value("1/Log-op0", step=3, attempt=0).non_finite().count > 0
    tokens = [json.loads(each.read_text())["origin"]["token"] for each in tmp_path.glob("host_*/**/recording.json")]
    assert sorted(map(tokens.count, filter(None, tokens))) == [2] * 4


@pytest.mark.parametrize("optimizer", [torch.optim.AdamW, torch.optim.Adagrad])
@pytest.mark.parametrize(("loads", "severity"), [("never", "note"), ("before", "warning"), ("after", "warning")])
def test_optimizer_state_shows_that_a_start_at_step_0_is_no_fresh_one(tmp_path, optimizer, loads, severity):
    def train(loads, last):
        model = torch.nn.Linear(2, 1)
        own = optimizer(model.parameters())
        if loads == "before":
            own.load_state_dict(state)
        with dumpline.Recorder(model, own, path=tmp_path / "dump"):
            if loads == "after":
                own.load_state_dict(state)
            for value in (1.0, last):
                own.zero_grad()
                model(torch.tensor([[1.0, value]])).sum().backward()
                own.step()

    trained = optimizer((model := torch.nn.Linear(2, 1)).parameters())
    model(torch.ones(1, 2)).sum().backward()
    trained.step()
    state = trained.state_dict()
    train("never", torch.nan)
    train(loads, 2.0)
    assert told(dumpline.analyze(tmp_path / "dump", store=tmp_path / "store")) == [(severity, 0, 0, 1)]


@pytest.mark.parametrize(("marked", "cleared"), [("", False), ("marked", False), ("marked", True)])
def test_a_mindspore_job_that_is_fixed_and_run_again_gets_the_new_verdict(tmp_path, marked, cleared):
    with tempfile.TemporaryDirectory() as folder:  # MindSpore refuses a dot in the path
        for steps, bad in ((4, 3), (3, -1)):
            if cleared:
                shutil.rmtree(f"{folder}/dump", ignore_errors=True)
            ended(start("-m", JOBS, "mindspore", f"{folder}/dump", tmp_path / "store", steps, bad, marked))
        run, fresh = (
            dumpline.open_run("dump", store=tmp_path / "store"),
            dumpline.analyze(f"{folder}/dump", store=tmp_path),
        )
    assert (run.verdict.status, run.verdict.problems, told(run)) == ("healthy", [], [("warning", 0, 0, 3)])
    assert (reach(run), "Log" in run.verdict.findings[0].node) == ([([0], 0, 3, 0), ([0], 0, 2, None)], True)
    assert run.tensors() == fresh.tensors()
    assert cleared or run.verdict == fresh.verdict
