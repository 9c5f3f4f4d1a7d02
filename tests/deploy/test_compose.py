"""docker-compose.yml, read by Compose itself and then run as local processes."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.cluster import Cluster, WorkerProcess, wait_for
from tests.servers import INSTALLED, aws_env, find_program, free_port
from tests.workers.rig import assert_same_as_a_clean_run, push, write_dump

ROOT = Path(__file__).resolve().parents[2]


def services(*options, **variables):
    command = [find_program("docker-compose"), "-f", "docker-compose.yml", *options, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=variables))["services"]


class Container:
    """A service as a local process: its volume is a folder, and each address and port is one on loopback."""

    def __init__(self, service, folder, ports):
        folder.mkdir()
        self._folder, self._ports = folder, {"9464": free_port(), **ports}
        path = os.pathsep.join([os.path.dirname(sys.executable), str(INSTALLED), os.environ["PATH"]])
        own = {name: self._local(value) for name, value in service["environment"].items()}
        self.env = {"PATH": path, "HOME": str(folder), "no_proxy": "127.0.0.1", **own}
        self._check = service.get("healthcheck", {}).get("test")
        self.running = WorkerProcess(list(map(self._local, service["command"])), self.env, folder / "output.log")

    def _local(self, text):
        text = re.sub(r"0\.0\.0\.0|(?<=@)redis(?=:)|(?<=http://)s3(?=:)", "127.0.0.1", text)
        text = re.sub(r"\b(6379|8470|9000|9464)\b", lambda port: str(self._ports[port[0]]), text)
        return str(self._folder) if text == "/data" else text

    def is_healthy(self):
        assert self.running.process.poll() is None, self.running.output
        kind, *command = map(self._local, self._check)
        assert kind == "CMD"
        return subprocess.run(command, env=self.env, capture_output=True).returncode == 0


def test_the_compose_files_own_commands_and_environment_process_a_dump(tmp_path, request, monkeypatch):
    for program in ("redis-server", "redis-cli", "minio", "curl"):
        find_program(program)
    defined = services("--env-file", "configs/compose.env", SERVER_HOSTS="hub.example")
    ports = {port: free_port() for port in ("6379", "8470", "9000")}
    assert defined.keys() == {"redis", "s3", "bucket", "worker", "server"}

    def start(name, number=0):
        container = Container(defined[name], tmp_path / f"{name}-{number}", ports)
        request.addfinalizer(container.running.kill)
        return container

    redis, s3 = start("redis"), start("s3")
    wait_for(lambda: redis.is_healthy() and s3.is_healthy(), "the servers' health checks")
    for number in range(2):  # every `up` runs it
        bucket = start("bucket", number).running
        assert bucket.process.wait(60) == 0, bucket.output
    workers = [start("worker", number) for number in range(defined["worker"]["deploy"]["replicas"])]
    server = start("server")
    wait_for(lambda: all(each.is_healthy() for each in [*workers, server]), "Dumpline's health checks")

    env, dump = workers[0].env, write_dump(tmp_path / "job")
    assert "change-me-redis" in env["DUMPLINE_BROKER"]
    for name in aws_env("").keys() & env.keys():
        monkeypatch.setenv(name, env[name])
    cluster = Cluster(tmp_path, broker=env["DUMPLINE_BROKER"], store=env["DUMPLINE_STORE"])
    assert cluster.broker.warnings() == []
    wait_for(lambda: [each.concurrency for each in cluster.broker.workers()] == [2, 2], "both workers")
    push(cluster, dump, upload=True)
    assert_same_as_a_clean_run(cluster, dump)

    with httpx.Client(base_url=f"http://127.0.0.1:{ports['8470']}/api/v1", trust_env=False, timeout=60) as client:
        assert client.get("/runs").status_code == 401
        client.headers["Authorization"] = "Bearer change-me-server-token"
        assert client.get("/runs", headers={"Host": "other.example"}).status_code == 403
        assert client.get("/runs", headers={"Host": "hub.example"}).status_code == 200
        status = client.get("/status")
        assert len(status.json()["queues"]["workers"]) == 2
        assert "change-me" not in status.text
        assert client.get("/runs/job/values?tensor=b&step=4&rank=1&slice=7").json()["values"] == ["NaN"]
        overflow = {"watchpoints": [{"condition": "tensor_overflow"}]}
        assert client.post("/runs/job/watchpoints", json=overflow).status_code == 202
        (hit,) = wait_for(lambda: client.get("/runs/job/hits").json()["items"], "the workers to check it")
        assert (hit["rank"], hit["step"], hit["node"]) == (1, 4, "b")
        cluster.wait_until_idle()

        redis.running.kill()
        refusal = client.delete("/runs/job/watchpoints?name=tensor_overflow")
        assert (refusal.status_code, "change-me" in refusal.text) == (503, False)
        assert not client.get("/runs/job").json()["progress"]["busy"]
    assert not workers[0].is_healthy()
    assert workers[0].running.stop() == server.running.stop() == 0


def test_compose_publishes_ports_on_loopback_only():
    published = [(port["host_ip"], port["target"]) for each in services().values() for port in each.get("ports", [])]
    assert sorted(published) == [("127.0.0.1", 6379), ("127.0.0.1", 8470), ("127.0.0.1", 9000)]


def test_reading_in_place_mounts_the_source_root_at_its_own_path():
    merged = services("-f", "deploy/compose.in-place.yml", DUMPS="/data/dumps", DUMPS_OWNER="1000:1000")
    worker, server = merged["worker"], merged["server"]
    (volume,) = worker["volumes"]
    assert (server["volumes"], server["user"]) == ([volume], worker["user"])
    assert volume["source"] == volume["target"] == worker["environment"]["DUMPLINE_SOURCE_ROOTS"] == "/data/dumps"
    assert (volume["read_only"], worker["user"]) == (True, "1000:1000")
    with pytest.raises(subprocess.CalledProcessError):
        services("-f", "deploy/compose.in-place.yml")
