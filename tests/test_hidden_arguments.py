"""No command shows a password in the process list."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers import RedisServer
from tests.shell import EXAMPLE, command, dumpline


@pytest.mark.parametrize(
    "line",
    [
        "watch {dump} --run a --broker redis://:hunter2@{at}/0",
        "push {dump} --run a --broker=redis://lab:hunter2@{at}",
        "analyze {dump} --store redis://{at}?password=hunter2",
        "serve --port 0 --store=redis://{at}/0?db=0&password=hunter2",
        "runs --store redis://:hunter2@{at}",
        "worker --broker redis://:hunter2@{at}",
    ],
    ids=lambda line: line.split()[0],
)
def test_a_command_sends_a_password_that_its_arguments_no_longer_show(tmp_path, line):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        at = f"127.0.0.1:{server.getsockname()[1]}"
        arguments = [word.format(dump=EXAMPLE, at=at) for word in line.split()]
        with subprocess.Popen(command(*arguments), cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
            try:
                with server.accept()[0] as connection:
                    assert b"hunter2" in connection.recv(999)
                    shown = Path(f"/proc/{process.pid}/cmdline").read_text()
            finally:
                process.kill()
    assert arguments[0] in shown and "hunter2" not in shown


def test_each_of_two_passwords_reaches_its_own_store(tmp_path):
    with RedisServer(tmp_path / "a", password="one") as first, RedisServer(tmp_path / "b", password="t/w@o") as second:
        dumpline("analyze", EXAMPLE, "--run", "a:b@c", "--store", first.url, status=1)
        dumpline("copy", "a:b@c", f"--to={second.url}", "--store", first.url)
        assert second.client().exists("dumpline:object:runs/a:b@c.json")


@pytest.mark.parametrize(
    ("setup", "arguments", "starts"),
    [
        ("", ["--store", "redis://127.0.0.1/0?socket_timeout=1", "a@b"], 1),
        ("", ["--to", "redis://:hunter2@127.0.0.1"], 2),
        ("sys.argv[1:] = given = ['--to', 'redis://:hunter2@127.0.0.1']", [], 1),
    ],
    ids=["no password", "password", "called in process"],
)
def test_only_a_password_on_the_real_command_line_costs_a_second_start(setup, arguments, starts):
    program = f"""
import os, sys
from dumpline.cli.hidden_arguments import hide_passwords
print("start", flush=True)
given = {arguments}
{setup}
hide_passwords()
print([name for name in os.environ if "hunter2" in os.environ[name]], sys.argv[1:] == given)
"""
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert done.stdout == "start\n" * starts + "[] True\n"
