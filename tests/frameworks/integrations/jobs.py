"""Running the frameworks' jobs, and reading what they left."""

import json
import linecache
import os
import subprocess
import sys

import dumpline
from tests.servers import free_port
from tests.shell import ROOT


def environment(**more):
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    quiet = {"HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "GLOG_v": "3"}
    return (
        os.environ
        | quiet
        | {"PYTHONPATH": paths, "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
        | more
    )


def torchrun(*options):
    address = ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address, *options]


class Jobs:
    def __init__(self, folder, module, asked, ranks=1):
        self.folder = folder
        command = [*(torchrun() if ranks > 1 else [sys.executable]), "-m", f"{__package__}.{module}", folder, *asked]
        subprocess.run(command, cwd=folder, env=environment(), check=True, timeout=900, stdout=subprocess.DEVNULL)

    def run(self, name, way):
        return dumpline.analyze(self.folder / f"{name}-{way}", store=self.folder / "store", concurrency=1)

    def truth(self, name, way, rank=0):
        return json.loads((self.folder / f"{name}-{way}.{rank}.json").read_text())

    def output(self, name, way):
        return self.folder / f"{name}-{way}.output"

    def assert_is_healthy_and_unchanged(self, name, way, ranks=1):
        verdict = self.run(name, way).verdict
        assert (verdict.status, verdict.warnings, verdict.ranks) == ("healthy", 0, list(range(ranks))), verdict
        for rank in range(ranks):
            assert self.truth(name, way, rank)["weights"] == self.truth(name, "plain", rank)["weights"]

    def fault(self, name, way):
        """Its rank, step and line."""
        (found,) = [found for found in self.run(name, way).verdict.findings if found.severity != "note"]
        file, _, line = found.source.rpartition(":")
        return found.kind, found.rank, found.step, linecache.getline(file, int(line)).partition("# ")[2].strip()
