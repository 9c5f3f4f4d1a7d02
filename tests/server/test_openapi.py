"""The OpenAPI document, and the server under requests made up from it."""

import json
import os
import re
import shutil
import subprocess
import sys

from dumpline.server.app import bare_app
from dumpline.watchpoints.schema import json_schema
from tests.server.rig import served
from tests.shell import ROOT

CONFIG = """
[parameters]
"path.run" = "sensors"
"query.run" = ["sensors"]
"query.follow" = false
"query.attempt" = 0
"query.other_attempt" = 0
"query.other_run" = "sensors"
"query.tensor" = "Standardize/RealDiv-op0"
"query.node" = "Standardize/RealDiv-op0"
"query.name" = "Standardize/RealDiv-op0"
"""


def test_schemathesis_finds_no_server_error_and_no_answer_outside_its_schema(store, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--phases", "examples,fuzzing", "--max-examples", "5", "--seed", "1"]
    options += ["--exclude-name", "GET /api/v1/events", "--suppress-health-check", "all"]
    with served(shutil.copytree(store, tmp_path / "store")) as client:
        program = sys.executable, "-m", "schemathesis.cli"
        command, env = [*program, "run", f"{client.base_url}openapi.json", *options], os.environ | {"no_proxy": "*"}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        metrics = client.get("/metrics").text
    assert len(re.findall(r'requests_total\{.*status="200"', metrics)) >= 14
    assert 'status="5' not in metrics


def test_every_answer_has_a_schema_with_no_optional_field():
    document = bare_app().openapi()
    for name, schema in document["components"]["schemas"].items():
        assert set(schema.get("required", ())) == set(schema.get("properties", ())), name
    vague = [
        path
        for path, methods in document["paths"].items()
        for each in methods.values()
        if not all("$ref" in json.dumps(answer) for answer in each["responses"].values())
    ]
    assert set(vague) == {
        f"/api/v1/{name}" for name in ("metrics", "session", "runs/{run}/report", "watchpoint-schema")
    }


def test_the_manual_names_every_route():
    manual = (ROOT / "docs/http.md").read_text()
    for path in bare_app().openapi()["paths"]:
        assert f"{path.removeprefix('/api/v1').removeprefix('/runs/{run}')}`" in manual


def test_the_schema_of_a_watchpoint_file_is_served(client):
    assert client.ask("/watchpoint-schema") == json_schema()
