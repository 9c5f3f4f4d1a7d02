"""The Kubernetes manifests, the alert rules, the Slurm script and the sample settings."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from dumpline.blobs.urls import open_blobs
from dumpline.config.settings import Settings, load_settings
from dumpline.engine.marks import mark
from dumpline.model.jobs import Job
from dumpline.results.layout import Keys
from dumpline.server.app import bare_app
from tests.cluster import Cluster, WorkerProcess, wait_for
from tests.server.rig import TOKEN, served
from tests.servers import find_program, free_port

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
MANIFESTS = sorted(DEPLOY.glob("kubernetes/*.yaml"))
VALIDATE = [os.path.join(os.path.dirname(sys.executable), "kubernetes-validate"), "--strict"]


def objects(*names):
    texts = [(DEPLOY / f"kubernetes/{name}.yaml").read_text() for name in names]
    return {each["kind"]: each for text in texts for each in yaml.safe_load_all(text)}


def load(variables, monkeypatch):
    """Settings pass over names that they don't know, so a misspelt one is caught here."""
    assert {name.removeprefix("DUMPLINE_").lower() for name in variables} <= Settings.model_fields.keys()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return load_settings()


@pytest.mark.parametrize("ending", ["", "\r"])
def test_the_sample_settings_load_and_state_the_true_defaults(monkeypatch, ending):
    monkeypatch.setenv("DUMPLINE_S3_TIMEOUT", "9")
    lines = (ROOT / "configs/worker.env").read_text().splitlines()
    settings = load(dict(f"{line}{ending}".split("=", 1) for line in lines if line and line[0] != "#"), monkeypatch)
    assert settings.source_roots == ["/shared/dumps", "s3://your-bucket/dumps"]
    assert "change-me" not in repr(settings)
    for name in ("lease", "max_attempts", "job_timeout", "log_level", "metrics_host"):
        assert getattr(settings, name) == Settings.model_fields[name].default


def test_the_manifests_pass_a_strict_validation_that_a_misspelt_key_fails(tmp_path):
    done = subprocess.run([*VALIDATE, *MANIFESTS], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("passed")) == (0, 7), done.stdout
    spoilt = tmp_path / "autoscaler.yaml"
    spoilt.write_text((DEPLOY / "kubernetes/autoscaler.yaml").read_text().replace("minReplicas", "minReplica"))
    assert subprocess.run([*VALIDATE, spoilt], capture_output=True).returncode != 0


def test_the_manifests_give_a_worker_settings_that_load(monkeypatch):
    found = objects("redis", "workers")
    (container,) = found["Deployment"]["spec"]["template"]["spec"]["containers"]
    settings = load(
        found["ConfigMap"]["data"] | {each["name"]: each["value"] for each in container["env"]}, monkeypatch
    )
    assert settings.metrics_port == container["ports"][0]["containerPort"]
    assert f"@{found['Service']['metadata']['name']}:" in settings.broker


def test_the_servers_manifest_probes_a_real_route_on_the_port_that_it_serves():
    found = objects("server")
    pod, service = found["Deployment"]["spec"]["template"], found["Service"]["spec"]
    (container,) = pod["spec"]["containers"]
    assert int(container["command"][-1]) == container["ports"][0]["containerPort"] == service["ports"][0]["port"]
    assert service["selector"] == pod["metadata"]["labels"]
    for probe in ("readinessProbe", "livenessProbe"):
        assert bare_app().openapi()["paths"][container[probe]["httpGet"]["path"]]["get"]["security"] == []


@pytest.mark.parametrize("pod", ["192.0.2.7:8470", "[2001:db8::7]:8470"])
def test_the_probes_pass_a_list_of_hosts_that_keeps_all_data_from_them(tmp_path, pod):
    """The kubelet puts the pod's address in the Host header."""
    (container,) = objects("server")["Deployment"]["spec"]["template"]["spec"]["containers"]
    with served(tmp_path / "store", token=TOKEN, hosts=frozenset({"hub.example"}), prefix="/tools") as client:

        def status(path, host):
            return client.get(
                client.root + path, headers={"Host": host, "Authorization": f"Bearer {TOKEN}"}
            ).status_code

        for probe in ("readinessProbe", "livenessProbe"):
            path = container[probe]["httpGet"]["path"]
            assert client.get(client.root + path, headers={"Host": pod}).status_code == 200
            assert status(path, "other.example") == 403
        others = ["/", "/api/v1/health/", *bare_app().openapi()["paths"].keys() - {path}]
        assert {status(other, pod) for other in others} == {403}
        assert status("/api/v1/runs", "hub.example") == 200


def test_the_images_last_stage_installs_the_package_that_has_graphviz():
    """The image is Debian, so a Debian machine's own packages tell which one that is."""
    owner = subprocess.check_output([find_program("dpkg-query"), "--search", "*/bin/dot"], text=True).partition(":")[0]
    stage = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "").rpartition("\nFROM ")[2].partition("\nUSER ")[0]
    commands = [each.strip() for line in re.findall("^RUN (.*)", stage, re.MULTILINE) for each in line.split("&&")]
    assert any(each.startswith("apt-get install") and owner in each.split() for each in commands)
    (check,) = [each for each in commands if "| dot " in each]
    subprocess.run(["sh", "-c", check], check=True)


def test_prometheus_loads_the_alerts_and_fires_one_on_a_real_workers_metrics(tmp_path, redis_url, request):
    program, port, metrics_port = find_program("prometheus"), free_port(), free_port()
    rules = DEPLOY / "prometheus/alerts.yaml"
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(rules)],
        "scrape_configs": [{"job_name": "dumpline", "static_configs": [{"targets": [f"127.0.0.1:{metrics_port}"]}]}],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    server = WorkerProcess([program, f"--web.listen-address=127.0.0.1:{port}"], {}, tmp_path / "prometheus.log")
    request.addfinalizer(server.kill)

    def ask(path):
        assert server.process.poll() is None, server.output
        with contextlib.suppress(OSError), build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}") as got:
            return json.load(got)["data"]

    def alerts_that_are(state):
        alerts = (ask("/api/v1/alerts") or {}).get("alerts", [])
        return [(each["labels"]["alertname"], each["annotations"]) for each in alerts if each["state"] == state]

    with Cluster(tmp_path, broker=redis_url, store=str(tmp_path / "store"), metrics_port=metrics_port) as cluster:
        ledger = cluster.broker.ledger
        ledger.add([Job("a", "measure")])
        ledger.bury(ledger.claim("w", 600), "bad", [])
        cluster.start_worker()
        ((name, annotations),) = wait_for(lambda: alerts_that_are("firing"), "an alert")
        assert (name, annotations["summary"][:7]) == ("DumplineDeadLetters", "1 jobs ")

        later = {"DumplineStrandedRuns", "DumplineWebhookFailing"}
        assert later.isdisjoint(dict(alerts_that_are("pending")))
        blobs, notify_ledger = open_blobs(cluster.store), cluster.broker.notify_ledger
        blobs.put(Keys("damaged").manifest, b"{")
        mark(cluster.broker, blobs, "jobs", "damaged")
        cluster.broker.roster.renew_webhook()  # of a worker that is away
        notify_ledger.add([Job("damaged", "notify")])
        wait_for(lambda: later <= dict(alerts_that_are("pending")).keys(), "the alerts that wait before they fire")

        (group,) = ask("/api/v1/rules")["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
        texts = [path.read_text() for path in (*DEPLOY.glob("prometheus/*"), *MANIFESTS, ROOT / "docs/workers.md")]
        named = set(re.findall(r"dumpline_\w+", "".join(texts)))
        assert named == {each for each in ask("/api/v1/label/__name__/values") if each.startswith("dumpline_")}


def test_the_slurm_script_starts_a_worker_from_a_file_of_settings(tmp_path, redis_url):
    """A two-line script takes the place of srun, so the #SBATCH lines are not tested."""
    script, srun, settings = DEPLOY / "slurm/workers.sbatch", tmp_path / "srun", tmp_path / "worker.env"
    subprocess.run([find_program("shellcheck"), script], check=True)
    srun.write_text('#!/bin/sh\nshift; exec "$@"\n')
    srun.chmod(0o755)
    settings.write_text(f"DUMPLINE_BROKER={redis_url}\nDUMPLINE_SOURCE_ROOTS={tmp_path}\n")
    path = os.pathsep.join([str(tmp_path), os.path.dirname(sys.executable), os.environ["PATH"]])
    with Cluster(tmp_path, broker=redis_url, store="store", env={"PATH": path, "SLURM_CPUS_PER_TASK": "3"}) as cluster:
        cluster.start_worker(["bash", script, settings], broker="")
        assert [(each.concurrency, each.source_roots) for each in cluster.broker.workers()] == [(3, [str(tmp_path)])]
