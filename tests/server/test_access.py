"""Who is let in, and how the command starts and stops."""

import os
import re
import shutil
import signal
import socket
import subprocess

import pytest

from dumpline.errors import BadArgument
from dumpline.server import sessions
from dumpline.server.settings import Settings
from tests.server.rig import TOKEN, Client, refusal, served
from tests.shell import ROOT, command, dumpline

BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((each, 200) for each in ("localhost", "LocalHost:9000", "127.0.0.1:1", "[::1]:8470")),
        *((each, 403) for each in ("other.example", "localhost.other.example", "127.0.0.1.other.example:80", "")),
    ],
)
def test_with_no_token_the_host_header_must_name_loopback(client, host, status):
    assert client.get("/runs", headers={"Host": host}).status_code == status


def test_a_list_of_hosts_holds_with_a_token_too(store):
    with served(store, token=TOKEN, hosts=frozenset({"hub.example"})) as client:
        assert client.get("/runs", headers=BEARER | {"Host": "Hub.example:443"}).status_code == 200
        assert refusal(client.get("/runs", headers=BEARER | {"Host": "other.example"})) == (403, "forbidden")


def test_every_route_but_health_needs_the_token(store):
    with served(store, token=TOKEN) as client:
        paths = client.get("/openapi.json", headers=BEARER | {"Host": "any.example"}).json()["paths"]
        assert len(paths) > 20
        for path, methods in paths.items():
            for method in methods:
                answer = client.request(method, client.root + path.replace("{run}", "job"))
                assert answer.status_code == (200 if path.endswith("/health") else 401), path
        for wrong in (f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer", "Bearer é".encode()):
            assert refusal(client.get("/runs", headers={"Authorization": wrong})) == (401, "unauthorized")
        assert client.get("/runs", params={"token": TOKEN}).status_code == 401


def test_a_session_stands_for_the_token_until_it_ends(store, monkeypatch):
    with served(store, token=TOKEN) as client, served(store, token=TOKEN + "-new") as renewed:
        cookie = client.post("/session", headers=BEARER).headers["set-cookie"]
        assert TOKEN not in cookie
        assert {"HttpOnly", "SameSite=strict"} <= set(cookie.split("; "))
        assert "sensors" in client.get("/events?follow=false").text
        assert client.post("/session").status_code == 401

        ((name, value),) = client.cookies.items()
        assert renewed.get("/runs", headers={"Cookie": f"{name}={value}"}).status_code == 401
        assert client.get("/runs", headers={"Cookie": f"{name}=9{value}"}).status_code == 401
        monkeypatch.setattr(sessions, "SESSION_SECONDS", -1)
        client.post("/session", headers=BEARER)
        assert client.get("/runs").status_code == 401
        behind_tls = {"Origin": "https://hub.example", "Host": "hub.example"}
        assert "Secure" in client.post("/session", headers=BEARER | behind_tls).headers["set-cookie"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://localhost:1", "Host": "localhost:2"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://hub.example"}, 404),
        ({"Origin": "http://localhost:2", "Host": "localhost:2"}, 404),
        ({"Origin": "http://hub.example", "X-Forwarded-Host": "hub.example"}, 404),
    ],
)
def test_a_change_from_another_origin_is_stopped_before_its_route(client, headers, status):
    assert client.delete("/runs/job/watchpoints?name=absent", headers=headers).status_code == status
    assert client.post("/runs/absent/watchpoints", json={"recommended": True}, headers=headers).status_code == status


def test_no_other_origin_is_given_leave(client):
    asking = {"Origin": "http://other.example", "Access-Control-Request-Method": "POST"}
    for answer in (client.options("/runs/job/watchpoints", headers=asking), client.get("/runs", headers=asking)):
        assert not [name for name in answer.headers if name.startswith("access-control")]
        assert answer.headers["content-security-policy"].startswith("default-src 'self'")


def test_the_root_says_how_to_add_the_interface_and_no_page_loads_from_a_cdn(store, tmp_path):
    with served(store, tmp_path) as client:
        assert "npm" in client.get(f"{client.root}/").text
        for path in ("/docs", "/redoc", "/api/v1/docs"):
            assert refusal(client.get(client.root + path)) == (404, "not_found")


def test_the_interface_and_the_api_work_with_a_prefix_left_on_or_stripped(store, tmp_path):
    (tmp_path / "static").mkdir()
    (tmp_path / "static/index.html").write_text("the page")
    (tmp_path / "private.txt").write_text("not to be served")
    with served(store, tmp_path / "static", token=TOKEN, prefix="/tools/dumpline") as client:
        assert client.get(f"{client.root}/tools/dumpline").headers["location"] == "/tools/dumpline/"
        for base in (client.root, f"{client.root}/tools/dumpline"):
            assert client.get(f"{base}/").text == "the page"
            assert refusal(client.get(f"{base}/%2e%2e/private.txt")) == (404, "not_found")
            assert client.get(f"{base}/api/v1/runs").status_code == 401
        client.post(f"{base}/api/v1/session", headers=BEARER)
        assert [each.path for each in client.cookies.jar] == ["/tools/dumpline/api/v1"]
        assert client.ask(f"{base}/api/v1/openapi.json")["servers"] == [{"url": "/tools/dumpline"}]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_any_other_address_needs_a_token(host):
    with pytest.raises(BadArgument, match="DUMPLINE_TOKEN"):
        Settings("store").require_fit_for(host)
    Settings("store", token=TOKEN).require_fit_for(host)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"token": "short"}, "DUMPLINE_TOKEN"),
        ({"prefix": "//other.example"}, "DUMPLINE_PATH_PREFIX"),
        ({"hosts": {"hub.example:443"}}, "DUMPLINE_ALLOWED_HOSTS"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(settings, named):
    with pytest.raises(BadArgument, match=named):
        Settings("store", **settings)


def test_a_port_that_is_taken_is_a_plain_error(store):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = dumpline("serve", "--store", store, "--port", taken.getsockname()[1], status=2)
    assert "Give another --host or --port" in done.stderr


def test_the_command_answers_the_manuals_requests_and_stops_with_a_stream_open(store, tmp_path, request):
    arguments = command("serve", "--store", shutil.copytree(store, tmp_path / "store"), "--port", 0)
    process = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True)
    request.addfinalizer(process.kill)
    address = re.fullmatch(r"Serving at http://(127\.0\.0\.1:\d+)/\n", process.stderr.readline())[1]
    examples = re.findall(r"^curl .*", (ROOT / "docs/http.md").read_text(), re.MULTILINE)
    assert len(examples) == 4
    for line in examples:
        line = line.replace("localhost:8470", address) + " --fail --silent"
        subprocess.run(line, shell=True, check=True, env=os.environ | {"no_proxy": "*"}, stdout=subprocess.DEVNULL)

    with Client(base_url=f"http://{address}/api/v1", trust_env=False, timeout=60) as client:
        client.settled("sensors")
        with client.stream("GET", "/events") as stream:
            process.send_signal(signal.SIGTERM)
            stream.read()
    assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)
