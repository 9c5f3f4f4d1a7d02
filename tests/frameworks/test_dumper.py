"""Dump configs, marks and the Dumper, against real MindSpore jobs."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import dumpline
from dumpline.config.review import review
from tests import shell
from tests.cluster import Cluster, wait_for
from tests.config.mistakes import REFUSED, SILENT, document
from tests.servers import RedisServer, free_port

JOBS = Path(__file__).with_name("dumper_jobs.py")
BACKBONE = "Default/network-WithLossCell/_backbone-Net"


@pytest.fixture(scope="module")
def home():
    with tempfile.TemporaryDirectory() as folder:  # MindSpore refuses a dot in the path
        yield Path(folder)


def python(*arguments, cwd, **variables):
    command, env = [sys.executable, *map(str, arguments)], os.environ | variables
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def job(*arguments, **options):
    return json.loads(python(JOBS, *arguments, **options).stdout.splitlines()[-1])


def test_mindspore_refuses_the_configs_that_check_calls_errors_and_no_others(tmp_path, monkeypatch):
    monkeypatch.delenv("MS_DIAGNOSTIC_DATA_PATH", raising=False)
    documents = [document(**changes) for changes, _ in REFUSED + SILENT]
    documents += [json.loads(each.read_text()) for each in (shell.ROOT / "configs/dump").glob("*.json")]
    files = {str(tmp_path / f"{number}.json"): each for number, each in enumerate(documents)}
    for file, each in files.items():
        Path(file).write_text(json.dumps(each))
    accepted = job("parse", *files, cwd=tmp_path)
    for file, each in files.items():
        assert accepted[file] == all(remark.severity != "error" for remark in review(each, "CPU")[1]), each
    assert 20 < sum(accepted.values()) < len(files) - 20


def test_mindspore_dumps_what_was_predicted_and_what_analyze_selects(home):
    def dump(name, *options):
        shell.dumpline("config", "new", "--path", home / name, "--device", "cpu", "-o", home / f"{name}.json", *options)
        job("plain", cwd=home, MINDSPORE_DUMP_CONFIG=str(home / f"{name}.json"))
        return dumpline.analyze(home / name, store=home / "store")

    whole = dump("whole")
    (renumbered, *_) = [
        re.sub(r"\d+$", number[1], row["node"])
        for row in whole.tensors(step=0).to_pylist()
        if (number := re.search(r"-op(\d+)\.", row["path"])) and not row["node"].endswith(f"-op{number[1]}")
    ]
    kernels = [
        "TANH",
        "blocks.1.fc.w",
        "name-regex(.*/2-Block/(?!fc)[^/]*-op[0-9]+)",
        f"{BACKBONE}/Exp-op0",
        renumbered,
    ]
    some = dump("some", "--sides", "outputs", "--iteration", "0,2-3", *(f"--kernel={each}" for each in kernels))

    check = shell.dumpline("config", "check", home / "some.json", "--run", "whole", "--store", home / "store", "--json")
    forecast = shell.strict_json(check.stdout)["forecast"]
    files = list((home / "some/rank_0/Net/0/2").glob("*.npy"))
    assert forecast["tensors_per_step"] == len(files) > 10
    assert forecast["bytes_per_step"] == sum(each.stat().st_size for each in files)
    assert forecast["steps"] == len(list((home / "some/rank_0/Net/0").iterdir())) == 3

    def contents(run):
        return sorted((row["step"], row["op_type"], row["fingerprint"]) for row in run.tensors().to_pylist())

    selected = dumpline.analyze(home / "whole", config=home / "some.json", store=home / "other")
    assert contents(selected) == contents(some)
    assert {each["node"] for each in forecast["operators"]} == set(selected.tensors()["node"].to_pylist())
    assert [each.verdict.status for each in (whole, some, selected)] == ["healthy"] * 3


@pytest.fixture(scope="module")
def marked(home):
    return job("marked", home / "marked", home / "store", cwd=home)


def test_only_what_is_marked_is_dumped(marked, home):
    rows = dumpline.open_run("marked", store=home / "store").tensors(step=2).to_pylist()
    names = {re.sub(r"Default/net0-Net/|blocks-CellList/|-op\d+", "", row["node"]) for row in rows}
    assert {each for each in names if not each.startswith("Gradients/")} == {
        *(f"1-Block/{each}" for each in ("fc-Dense/MatMul", "fc-Dense/BiasAdd", "act-Tanh/Tanh", "Square", "Add")),
        *("2-Block/act-Tanh/Tanh", "2-Block/Add", "Exp", "blocks.1.fc.weight", "blocks.1.fc.bias"),
    }
    # Of the four Dense layers, one is marked.
    backward = [row["op_type"] for row in rows if row["node"].startswith("Gradients/")]
    assert [backward.count(each) for each in ("MatMul", "BiasAddGrad", "TanhGrad")] == [2, 1, 2]


def test_a_step_of_several_graphs_is_one_step_and_evaluation_is_none(marked, home):
    run = dumpline.open_run("marked", store=home / "store")
    assert (run.verdict.status, run.verdict.finished, run.verdict.steps) == ("healthy", True, [0, 2, 3])
    folders = sorted(str(each.relative_to(home / "marked")) for each in home.glob("marked/rank_0/Net/*/*"))
    assert folders == [f"rank_0/Net/{graph}/{step}" for graph in (0, 1) for step in (0, 2, 3)]
    assert (home / "marked/rank_0/.dump_metadata/config.json").exists()


def test_marks_are_the_frameworks_own(marked):
    assert marked["set"] == {"": True, "fc": True, "act": True, "add": "true", "fc.matmul": "true"}
    assert marked["cleared"] == {"": False, "fc": False, "act": False, "add": "false", "fc.matmul": "false"}


def test_what_cannot_work_says_why(marked):
    assert marked["in time"] == []
    assert marked["pynative"] == []  # the recorder obeys them
    assert "Mark first" in marked["late"][0]
    assert "already compiled" in marked["compiled"][0]
    assert "nothing is marked" in marked["unmarked"]
    assert "has a dot" in marked["dotted"]
    assert "refuses on CPU" in marked["statistics"]
    assert "one dump config for each process" in marked["second"]
    assert marked["variable"] is None


def test_a_pynative_job_is_told_how_little_is_dumped(home):
    assert "dumps only what jit compiles" in python(JOBS, "eager", home / "eager", cwd=home).stderr
    assert list(home.glob("eager/rank_0/Net/0/0/ApplyMomentum.*"))
    assert not list(home.glob("eager/rank_0/Net/*/*/MatMul.*"))
    [problem] = dumpline.analyze(home / "eager", store=home / "store", concurrency=1).verdict.problems
    assert "Only these operators were seen: ApplyMomentum, AssignAdd." in problem.reason


def test_the_example_names_the_true_step_despite_a_recompile_and_evaluation(home):
    done = python(shell.ROOT / "examples/capture_mindspore.py", home / "prices", cwd=home)
    assert "Step 4, Default/network-WithLossCell/_backbone-LogPrices/Log-op0: Log produced 1 NaN" in done.stdout
    run = dumpline.open_run("prices", store=home / ".dumpline")
    assert (run.verdict.steps, run.verdict.problems, run.verdict.finished) == (list(range(6)), [], True)
    assert "00_bootstrap" in shell.dumpline("passes", "prices", cwd=home).stdout


def test_each_rank_ships_its_steps_to_the_workers_as_they_end(home, tmp_path, s3_url):
    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(RedisServer(tmp_path / "redis", aof=True))
        cluster = stack.enter_context(Cluster(tmp_path, broker=redis.url, store=s3_url))
        cluster.start_worker()
        group = {"MS_WORKER_NUM": "2", "MS_SCHED_HOST": "127.0.0.1", "MS_WORKER_IP": "127.0.0.1"}
        env, processes = cluster.env | group | {"MS_SCHED_PORT": str(free_port())}, []
        for role in [{"MS_ROLE": "MS_SCHED"}, *({"MS_ROLE": "MS_WORKER", "MS_NODE_ID": each} for each in "01")]:
            command = [sys.executable, JOBS, "ranks", home / "ranks", tmp_path / "go"]
            processes.append(stack.enter_context(subprocess.Popen(command, env=env | role, cwd=home)))
            stack.callback(processes[-1].kill)

        # No later step has begun, so only the mark shows that the faulty one is whole.
        wait_for(lambda: [each for each in dumpline.runs(store=s3_url) if each.status == "fault"], "the fault", 180)
        run = dumpline.open_run("ranks", store=s3_url)
        assert (run.verdict.findings[0].rank, run.verdict.findings[0].step) == (1, 1)
        assert not [each for each in run.verdict.problems if "unfinished" in each.reason]

        (tmp_path / "go").touch()
        assert [each.wait(120) for each in processes[1:]] == [0, 0]
        wait_for(lambda: run.verdict.finished and not run.verdict.problems, "the end", 120)
        assert (run.verdict.ranks, run.verdict.steps) == ([0, 1], [0, 1, 2])
        assert "00_bootstrap" in cluster.dumpline("passes", "ranks", "--rank", 1).stdout
