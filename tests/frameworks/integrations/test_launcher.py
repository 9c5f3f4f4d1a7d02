"""`dumpline run` on programs that know nothing of it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import dumpline
from tests.frameworks.integrations.jobs import environment, torchrun
from tests.servers import free_port

JOB, STEPS, STRUCK = str(Path(__file__).with_name("unchanged_job.py")), 8, 5
RUN = [sys.executable, "-m", "dumpline", "run"]


@pytest.fixture
def launch(tmp_path):
    def run(*arguments, **variables):
        own = {name: value for name, value in environment(**variables).items() if name != "OPENBLAS_NUM_THREADS"}
        return subprocess.run([*RUN, *arguments], cwd=tmp_path, env=own, capture_output=True, text=True, timeout=300)

    return run


@pytest.fixture
def opened(tmp_path):
    return lambda name="unchanged_job": dumpline.open_run(name, store=tmp_path / ".dumpline")


def faults(run):
    return [(found.rank, found.step, found.node) for found in run.verdict.findings if found.severity != "note"]


def test_output_status_and_sitecustomize_pass_through_and_the_fault_is_logged_and_printed(launch, opened, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("import sys; sys.customized = True")
    paths = f"{tmp_path / 'own'}{os.pathsep}{environment()['PYTHONPATH']}"
    result = launch("--", sys.executable, JOB, "faulty", "--store", "a b", PYTHONPATH=paths)
    assert (result.returncode, result.stdout) == (7, "done True None ['--store', 'a b']\n")
    logged, _, printed = result.stderr.partition("unchanged_job: fault")
    assert f"Fault at rank 0, step {STRUCK}" in logged and "unchanged_job.py:" in printed
    run = opened()
    assert (faults(run), run.tags["optimizer"]) == ([(0, STRUCK, "Net/log-op0")], "Adam")
    assert (run.verdict.steps, len(run.verdict.attempts), run.verdict.problems) == (list(range(STEPS)), 1, [])


def test_a_job_that_trains_nothing_is_told_so_and_keeps_its_status(launch, tmp_path):
    result = launch("--", "sh", "-c", "echo hello; exit 4")
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (4, "hello\n", [])
    assert "Dumpline recorded nothing" in result.stderr


@pytest.mark.parametrize("arguments", [("--", "no-such-program"), ("--run", "a/b", "--", "true"), ()])
def test_what_cannot_be_started_is_an_error(launch, arguments):
    result = launch(*arguments)
    assert result.returncode == 2 and "Error" in result.stderr and "Traceback" not in result.stderr


def test_each_model_that_a_process_trains_in_turn_is_a_run(launch, opened):
    result = launch("--run", "fold", "--", sys.executable, JOB, "folds")
    assert "fold: healthy" in result.stderr and "fold-2: fault" in result.stderr
    assert (opened("fold").verdict.steps, faults(opened("fold-2"))) == (
        list(range(STEPS)),
        [(0, STRUCK, "Net/log-op0")],
    )


def test_two_models_are_named_after_their_variables_and_share_their_steps(launch, opened):
    launch("--level", "module", "--", sys.executable, JOB, "adversaries")
    run = opened()
    assert (run.verdict.status, run.verdict.warnings, run.verdict.steps) == ("healthy", 0, list(range(STEPS)))
    assert {"critic.first.weight", "generator.weight"} <= set(run.tensors(step=0)["node"].to_pylist())


def test_torchrun_s_restart_is_an_attempt_from_the_optimizer_s_count(launch, opened):
    result = launch("--", *torchrun("--max-restarts", "1"), JOB, "restarting")
    verdict = opened().verdict
    assert (result.returncode, [attempt.first_step for attempt in verdict.attempts]) == (0, [0, 3])
    assert faults(opened()) == [(1, STRUCK, "Net/log-op0")]


def test_an_exception_that_spawn_catches_is_its_rank_s_crash(launch, opened):
    result = launch("--", sys.executable, JOB, "spawning")
    (found,) = opened().verdict.findings
    assert (result.returncode, found.kind, found.rank, found.step) == (1, "crash", 1, 3)
    assert "KeyError" in found.summary and "The job ended with status 1" in result.stderr


def test_a_resumed_optimizer_with_no_count_makes_the_first_step_unknown(launch):
    assert "the first step of this start is unknown" in launch("--", sys.executable, JOB, "uncounted").stderr


def test_signals_reach_the_job_and_its_death_by_one_is_the_launcher_s(tmp_path, opened):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*RUN, "--", sys.executable, JOB, "signalled"], cwd=tmp_path, env=environment(), **pipes
    ) as job:
        assert job.stdout.readline() == "ready\n"
        job.send_signal(signal.SIGUSR1)
        assert job.stdout.readline() == "checkpoint\n"
        job.terminate()
        assert "unchanged_job: incomplete" in job.communicate(timeout=120)[1]
    assert (job.returncode, opened().verdict.steps) == (-signal.SIGTERM, list(range(STEPS)))


def test_under_accelerate_launch(launch, opened):
    launch("--", "accelerate", "launch", "--cpu", JOB, "accelerated")
    assert faults(opened()) == [(0, STRUCK, "Net/log-op0")]


@pytest.mark.parametrize(("module", "steps"), [("trainer_jobs", range(1, 7)), ("lightning_jobs", range(8))])
def test_a_trainer_gets_its_callback_and_so_its_own_steps(launch, opened, tmp_path, module, steps):
    launch(
        "--run", "job", "--", sys.executable, "-m", f"{__package__}.{module}", str(tmp_path), "accumulating:plain+fault"
    )
    run = opened("job")
    assert (run.verdict.steps, [place[:2] for place in faults(run)]) == (list(steps), [(0, 4)])


def test_a_job_s_own_recorder_is_left_alone(launch, tmp_path):
    result = launch("--", sys.executable, "-m", f"{__package__}.lightning_jobs", str(tmp_path), "bfloat16:light")
    assert "Dumpline recorded nothing" in result.stderr and (tmp_path / "bfloat16-light/rank_0").exists()


def test_mindspore_under_msrun(launch, opened, tmp_path):
    options = ["--worker_num=2", "--local_worker_num=2", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    job = ["python", "-m", "tests.frameworks.pynative.jobs", str(tmp_path), "ranks:plain"]
    launch("--run", "job", "--", "msrun", *options, "--join=True", *job, MS_JIT="0")
    assert (opened("job").verdict.ranks, faults(opened("job"))) == ([0, 1], [(1, 3, "blocks.1.gate/log-op0")])
