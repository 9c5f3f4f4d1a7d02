"""A real MindSpore job of two ranks, watched into two workers and S3 while it trains."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import dumpline
from tests import shell
from tests.cluster import Cluster, wait_for
from tests.servers import RedisServer, free_port
from tests.workers.rig import RUN, assert_same_as_a_clean_run

STEPS, STUCK_AT = 24, 3


@contextlib.contextmanager
def started(command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def train(stack, dump):
    """Returns the ranks' processes."""
    group = {"MS_WORKER_NUM": "2", "MS_SCHED_HOST": "127.0.0.1", "MS_WORKER_IP": "127.0.0.1"}
    env = os.environ | group | {"MS_SCHED_PORT": str(free_port())}
    roles = [{"MS_ROLE": "MS_SCHED"}, *({"MS_ROLE": "MS_WORKER", "MS_NODE_ID": str(rank)} for rank in range(2))]
    script = shell.EXAMPLE.parent / "train.py"
    command = [sys.executable, script, dump, "--steps", STEPS, "--stuck-at", STUCK_AT, "--pause", 1]
    return [stack.enter_context(started(command, env=env | role, cwd=dump.parent)) for role in roles][1:]


def test_the_store_alone_names_the_fault_while_the_job_trains(tmp_path, s3_url):
    with contextlib.ExitStack() as stack:
        dump = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "dump"  # MindSpore refuses a dot in the path
        redis = stack.enter_context(RedisServer(tmp_path / "redis", aof=True))
        cluster = stack.enter_context(Cluster(tmp_path, broker=redis.url, store=s3_url))
        workers = [cluster.start_worker() for _ in range(2)]
        watcher = stack.enter_context(
            started(shell.command("watch", dump, "--run", RUN, "--ranks", 2), env=cluster.env)
        )
        ranks = train(stack, dump)

        wait_for(lambda: [each for each in dumpline.runs(store=s3_url) if each.status == "fault"], "the fault", 180)
        verdict = json.loads(shell.dumpline("diagnose", RUN, "--store", s3_url, "--json", status=1).stdout)
        assert [each.poll() for each in ranks] == [None, None]
        (finding,) = verdict["findings"]
        assert (finding["rank"], finding["step"], finding["node"]) == (1, STUCK_AT, shell.CULPRIT)
        assert not verdict["finished"]

        assert [each.wait(180) for each in ranks] == [0, 0]
        cluster.dumpline("finish", RUN)
        assert watcher.wait(90) == 0
        assert_same_as_a_clean_run(cluster, dump)
        assert dumpline.open_run(RUN, store=s3_url).verdict.steps == list(range(STEPS))
        assert all(each.events("job") for each in workers)
