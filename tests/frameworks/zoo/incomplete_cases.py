"""Programs whose dumps lack something."""

import os
import shutil
import signal
from dataclasses import asdict, replace

from tests.frameworks.zoo.cases import PROBED, Answer, Case
from tests.frameworks.zoo.jobs import Crash
from tests.frameworks.zoo.mistakes import causal
from tests.frameworks.zoo.networks import Training

INCOMPLETE = Answer("incomplete")
PLAIN = Training((causal,), (), steps=3)


def _die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def killed(x, struck):
    return _die() if struck else x * 2


def killed_in_backward(x, struck):
    if struck:
        x.register_hook(_die)
    return x * 2


def raises(x, struck):
    if struck:
        raise Crash
    return x * 2


def cut(path):
    last = max([*path.rglob("dump.json"), *path.rglob("step_*")])
    os.truncate(last, last.stat().st_size // 2)


def lose_rank(path):
    for folder in list(path.rglob("rank*1")):
        shutil.rmtree(folder)


def stops_early(job):
    replace(PLAIN, steps=4, dumped=(0, 1) if job.rank == 1 else None)(job)


CASES = [
    Case("I1", "killed", Training((killed,)), INCOMPLETE),
    Case("I1", "killed-in-backward", Training((causal, killed_in_backward), (1,)), INCOMPLETE),
    Case(
        "I1",
        "raised",
        Training((None, raises)),
        Answer("fault", "crash", 0, 2, "loop"),
        unlike={" ".join(PROBED): asdict(INCOMPLETE)},
    ),
    Case("I1", "cut-off", PLAIN, INCOMPLETE, damage=cut),
    Case("I2", "missing", PLAIN, Answer("incomplete", words="rank 1"), 3, damage=lose_rank),
    Case("I2", "stops-early", stops_early, Answer("incomplete", words="rank 1 at steps 2-3"), 2),
]
