"""Uses an installed Dumpline as a person would, in each environment that `scripts/check-versions` makes."""

import contextlib
import importlib
import json
import pkgutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from importlib.util import find_spec
from pathlib import Path

import pytest

import dumpline
from tests.cluster import Cluster
from tests.servers import RedisServer, free_port

EXAMPLES = Path(__file__).parents[2] / "examples"
COMMAND = str(Path(sys.executable).with_name("dumpline"))
CULPRIT = "Default/network-WithLossCell/_backbone-Classifier/scale-Standardize/RealDiv-op0"


@pytest.fixture(autouse=True, scope="module")
def in_an_empty_folder():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # MindSpore refuses a dot in the path
        yield


def output_of(*command, status=0):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)
    assert done.returncode == status, (command, done.returncode, done.stdout, done.stderr)
    assert command[0] != COMMAND or "Traceback" not in done.stderr, (command, done.stderr)
    return done.stdout


def test_every_module_imports():
    for module in pkgutil.walk_packages(dumpline.__path__, "dumpline.", onerror=lambda name: None):
        try:
            importlib.import_module(module.name)
        except ModuleNotFoundError as error:
            assert error.name in ("torch", "mindspore", "duckdb", "transformers", "pytorch_lightning"), module.name


def test_usage_errors_exit_with_2():
    for arguments in ([], ["analyse"], ["analyze"], ["config", "check", "--bogus"], ["tensors", "x", "--limit", "y"]):
        output_of(COMMAND, *arguments, status=2)
    assert "--fail-on" in output_of(COMMAND, "analyze", "--help")


def test_the_example_is_diagnosed():
    assert "kernel native" in output_of(COMMAND, "--version")
    verdict = json.loads(output_of(COMMAND, "analyze", EXAMPLES / "sensors", "--json", status=1))
    assert (verdict["findings"][0]["node"], verdict["findings"][0]["step"], verdict["problems"]) == (CULPRIT, 2, [])
    assert "Rank 0, output 0" in output_of(COMMAND, "history", "sensors", CULPRIT)
    output_of(COMMAND, "compare", "sensors", "sensors")
    if find_spec("duckdb"):
        assert "112" in output_of(COMMAND, "sql", "select count(*) from tensors")


def test_the_server_answers():
    port = free_port()
    opener, answers = urllib.request.build_opener(urllib.request.ProxyHandler({})), []
    with subprocess.Popen([COMMAND, "serve", "--port", str(port)], stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and socket.socket().connect_ex(("127.0.0.1", port)):
                time.sleep(0.1)
            for route in ("openapi.json", "runs/sensors/verdict", "runs/sensors/tensors?step=2"):
                answers.append(opener.open(f"http://127.0.0.1:{port}/api/v1/{route}", timeout=60).read().decode())
        finally:
            server.terminate()
    assert [CULPRIT in answer for answer in answers] == [False, True, True]


def test_a_worker_measures_a_pushed_dump_into_s3(tmp_path, s3_url):
    with (
        RedisServer(tmp_path / "redis", aof=True) as redis,
        Cluster(tmp_path, broker=redis.url, store=s3_url) as cluster,
    ):
        cluster.start_worker(concurrency=1)
        cluster.dumpline("push", EXAMPLES / "sensors", "--run", "pushed")
        cluster.wait_until_idle()
    assert dumpline.open_run("pushed", store=s3_url).verdict.findings[0].node == CULPRIT


@pytest.mark.skipif(not find_spec("mindspore"), reason="this environment has no MindSpore")
def test_a_mindspore_job_is_dumped_and_diagnosed():
    output_of(sys.executable, EXAMPLES / "capture_mindspore.py", Path("prices").resolve())
    verdict = dumpline.open_run("prices").verdict
    assert (verdict.steps, verdict.problems, verdict.finished) == (list(range(6)), [], True), verdict
    assert verdict.findings[0].step == 4 and "LogPrices/Log-op" in verdict.findings[0].node, verdict
