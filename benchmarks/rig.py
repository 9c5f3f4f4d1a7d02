"""Real workers, Redis and MinIO on loopback, with their processor time and requests counted. Linux only."""

import contextlib
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from tests.cluster import Cluster
from tests.s3_proxy import Request, S3Proxy
from tests.servers import RedisServer, S3Server


@dataclass
class Rig:
    """This process reaches MinIO itself. Workers and producers go through proxies that count their requests."""

    folder: Path
    redis: RedisServer
    s3: S3Server
    cluster: Cluster
    producer_env: dict[str, str]
    requests: Counter[str]
    """By "workers" and "producers". Those of producers for a manifest count under "manifest" too."""

    @property
    def all_requests(self) -> int:
        return self.requests["workers"] + self.requests["producers"]

    def worker_processes(self) -> list[int]:
        return [one for worker in self.cluster.workers for one in (worker.process.pid, *worker.children())]

    def server_processes(self) -> list[int]:
        return [server.process.pid for server in (self.redis, self.s3) if server.process]


@contextlib.contextmanager
def open_rig(env: dict[str, str] | None = None) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, requests = Path(name).resolve(), Counter[str]()
        redis = stack.enter_context(RedisServer(folder / "redis", aof=True))
        s3 = stack.enter_context(S3Server(folder / "s3"))
        others = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "DUMPLINE_"))}
        stack.enter_context(mock.patch.dict(os.environ, others | s3.env, clear=True))

        def counting(who: str) -> dict[str, str]:
            def count(request: Request) -> None:
                requests[who] += 1
                requests["manifest"] += who == "producers" and request.path.endswith("/manifest.json")

            proxy = stack.enter_context(S3Proxy(s3))
            proxy.rule = count
            return {"AWS_ENDPOINT_URL": proxy.endpoint}

        places = {"broker": redis.url, "store": f"{s3.url}/store", "env": counting("workers") | (env or {})}
        cluster = stack.enter_context(Cluster(folder / "logs", **places, source_roots=folder))  # type: ignore[arg-type]
        yield Rig(folder, redis, s3, cluster, cluster.env | counting("producers"), requests)


def redis_commands(redis: RedisServer) -> int:
    """Those inside scripts count too."""
    return int(redis.client().info("stats")["total_commands_processed"])


def processor_seconds(processes: Iterable[int]) -> float:
    fields = (Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split() for process in processes)
    return sum(int(own[11]) + int(own[12]) for own in fields) / os.sysconf("SC_CLK_TCK")


def peak_bytes(process: int) -> int:
    return int(Path(f"/proc/{process}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
