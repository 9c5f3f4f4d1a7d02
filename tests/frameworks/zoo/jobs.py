"""Runs the zoo's PyTorch programs: `python -m tests.frameworks.zoo.jobs FOLDER WAY:CASE ...`.

Each rank of each case is a fork of this process, so the frameworks load once.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
import zlib
from pathlib import Path

import torch
from torch import distributed

import dumpline
from dumpline.capture import schedule
from dumpline.capture.pytorch import device, tensor_tracker
from tests.frameworks.zoo.cases import PROBED, RECORDED, all_cases
from tests.frameworks.zoo.hostile_names import rename_classes

ROOT = Path(__file__).parents[3]


class Crash(Exception):
    """A program raises it to die in the middle of a step."""


class Job:
    """One rank of a program."""

    def __init__(self, way, path, rank, ranks, scratch):
        self.way, self.rank, self.ranks, self._path, self._scratch = way, rank, ranks, path, scratch
        self.exits = contextlib.ExitStack()

    def steps(self, model, optimizer, count, dumped=None):
        """Yields each step's number, and dumps all of them or those listed."""
        if os.environ.get("ZOO_RENAMED"):
            rename_classes(model, zlib.crc32(Path(self._path).name.encode()))
        yield from (self._recorded if self.way not in PROBED else self._probed)(model, optimizer, count, dumped)

    def note(self, **truth):
        """Fields of the answer that only running shows. The first note stands."""
        if not (file := Path(f"{self._path}-truth")).exists():
            file.write_text(json.dumps(truth))

    def _recorded(self, model, optimizer, count, dumped):
        schedule.FIRST_STEPS = 1  # so that the programs' faults, most of which come at step 2, fall on light steps
        config = dumped and dumpline.DumpConfig.preset("statistics", iteration="|".join(map(str, dumped)))
        self.exits.enter_context(dumpline.Recorder(model, optimizer, path=self._path, level=self.way, config=config))
        yield from range(count)

    def _probed(self, model, optimizer, count, dumped):
        from msprobe.pytorch import PrecisionDebugger

        config = {"task": "statistics", "level": self.way, "dump_path": str(self._path), "statistics": {}}
        file = Path(self._scratch, f"config{self.rank}.json")
        file.write_text(json.dumps(config | {"step": list(dumped or ())}))
        debugger = PrecisionDebugger(config_path=str(file))
        if self.way == "mix":
            optimizer.register_step_pre_hook(lambda *_: debugger.stop())
        for step in range(count):
            debugger.start(model=model)
            yield step
            debugger.stop()
            debugger.step()


def dump(folder, pairs, renamed=False, small_bytes=None):
    """Each pair is a way and a case. msprobe patches PyTorch as it loads, so its jobs get a process of their own.

    With `small_bytes`, tensors are measured as on an accelerator, and all larger ones are reduced there.
    """
    groups = [[f"{way}:{case.id}" for way, case in pairs if way in ways] for ways in ((*RECORDED, "light"), PROBED)]
    command = [sys.executable, "-m", "tests.frameworks.zoo.jobs", folder]
    variables = {"ZOO_RENAMED": "1" * renamed, "ZOO_SMALL_BYTES": "" if small_bytes is None else str(small_bytes)}
    options = {"cwd": ROOT, "stdout": subprocess.DEVNULL, "env": os.environ | variables}
    running = [subprocess.Popen([*command, *each], **options) for each in groups if each]
    if any([each.wait() for each in running]):  # noqa: C419 - all must be waited for
        raise RuntimeError("A program of the zoo failed")


def run_ranks(program, way, path, ranks):
    """Runs a program in a process for each rank, and returns whether all of them ended as they should."""
    with tempfile.TemporaryDirectory() as scratch:
        children = [_fork(program, Job(way, path, rank, ranks, scratch)) for rank in range(ranks)]
        statuses = {os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children}
    return statuses <= {0, -signal.SIGKILL}


def _run(case, way, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not run_ranks(case.program, way, path, case.ranks):
        sys.exit(f"{way}:{case.id} failed")
    if case.damage:
        case.damage(path)


def _fork(program, job):
    if child := os.fork():
        return child
    status = 0
    try:
        signal.alarm(120)
        if job.ranks > 1:
            distributed.init_process_group(
                "gloo", f"file://{job._scratch}/meeting", rank=job.rank, world_size=job.ranks
            )
        torch.manual_seed(0)
        with job.exits:
            program(job)
    except Crash:
        pass
    except BaseException:
        traceback.print_exc()
        status = 1
    os._exit(status)


def main(folder, *names):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Full backward hook")
    if small_bytes := os.environ.get("ZOO_SMALL_BYTES"):
        tensor_tracker.KERNEL_READS_HOST, device.SMALL_BYTES = False, int(small_bytes)
    pairs = [name.split(":") for name in names]
    if any(way in PROBED for way, _ in pairs):
        import msprobe.pytorch  # noqa: F401
    else:
        import dumpline.capture.pytorch.job
        import dumpline.capture.recorder  # noqa: F401
    torch.optim.SGD([torch.zeros(1)])  # its lazy imports are then paid for once, and not in each child
    cases = all_cases()
    for way, name in pairs:
        _run(cases[name], way, cases[name].folder(folder, way))


if __name__ == "__main__":
    from tests.frameworks.zoo import jobs  # the programs' Crash is that module's

    jobs.main(*sys.argv[1:])
