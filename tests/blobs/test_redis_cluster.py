"""A Redis Cluster serves some of Dumpline's commands and fails on others, so it is refused at once."""

import pytest

from dumpline.blobs.urls import open_blobs
from dumpline.errors import BadArgument
from tests.cluster import wait_for
from tests.servers import RedisServer, free_port
from tests.shell import EXAMPLE, dumpline

REFUSAL = "is a Redis Cluster, which Dumpline does not support"


def node(folder, *options, **settings):
    bus = ["--cluster-enabled", "yes", "--cluster-port", str(free_port())]
    return RedisServer(folder, options=[*bus, *options], **settings)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """One node that holds every slot, so that any command with one key works."""
    with node(tmp_path_factory.mktemp("cluster"), password="secret") as server:
        raw = server.client()
        raw.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
        wait_for(lambda: raw.execute_command("CLUSTER INFO")["cluster_state"] == "ok", "the cluster")
        yield server


@pytest.mark.parametrize("role", ["store", "broker"])
@pytest.mark.parametrize(
    "command",
    [
        ["worker"],
        ["status"],
        ["serve", "--port", 0],
        ["analyze", EXAMPLE],
        ["push", EXAMPLE, "--run", "a"],
        ["watch", EXAMPLE, "--run", "a"],
    ],
    ids=lambda command: command[0],
)
def test_a_command_ends_at_once(cluster, redis_url, tmp_path, role, command):
    urls = {"store": tmp_path, "broker": redis_url, role: cluster.url}
    done = dumpline(*command, "--store", urls["store"], "--broker", urls["broker"], status=2)
    assert f"The {role} redis://127.0.0.1:{cluster.port}/0 {REFUSAL}" in done.stderr
    assert cluster.client().dbsize() == 0


def test_it_is_found_out_in_any_database_and_by_a_user_with_few_rights(cluster):
    cluster.client().execute_command("ACL", "SETUSER", "lab", "on", ">lab", "~*", "+get")
    for url in (cluster.url_of(1), f"redis://lab:lab@127.0.0.1:{cluster.port}"):
        with pytest.raises(BadArgument, match=REFUSAL):
            open_blobs(url).get("a")


def test_a_node_that_hides_its_mode_is_found_out_by_its_errors(tmp_path):
    with node(tmp_path, "--rename-command", "HELLO", "") as server, pytest.raises(BadArgument, match=REFUSAL):
        open_blobs(server.url).get("a")


def test_a_single_server_that_hides_its_mode_is_used(tmp_path):
    with RedisServer(tmp_path, options=["--rename-command", "HELLO", ""]) as server:
        assert open_blobs(server.url).swap("a", None, b"1")
