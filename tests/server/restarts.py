"""Runs that were restarted, and a run whose watcher dies."""

import contextlib
import shutil
import subprocess

import numpy as np

import dumpline
from dumpline.config.dump import DumpConfig
from dumpline.results import liveness
from tests import shell


def record(path, steps, level, nan_at=None):
    """One start of a job. Its tensor `hidden` holds `level` and the step."""
    with dumpline.Recorder(path=path, first_step=steps[0], config=DumpConfig.preset("sync")) as recorder:
        for step in steps:
            recorder.log("hidden", np.float32([np.nan if step == nan_at else level, step]))
            recorder.step()


def restarted(path, store, *, resumed_at=2, **options):
    """Attempt 0 has steps 0 to 3 at the level 10, with a NaN at 3. Attempt 1 goes on to step 5 at the level 20."""
    record(path, range(4), 10, nan_at=3)
    dumpline.analyze(path, store=store, concurrency=1, **options)
    record(path, range(resumed_at, 6), 20)
    return dumpline.analyze(path, store=store, concurrency=1)


def mended_example(path, store):
    """The example, which has a graph, with its NaN written over after it was measured."""
    dumpline.analyze(shutil.copytree(shell.EXAMPLE, path), store=store, concurrency=1)
    for file in path.rglob("*.npy"):
        if not np.isfinite(values := np.load(file)).all():
            np.save(file, np.nan_to_num(values, nan=1, posinf=1, neginf=1))
    return dumpline.analyze(path, store=store, concurrency=1)


@contextlib.contextmanager
def watched(path, store, monkeypatch):
    """Gives a function that kills the watcher, and spares the test the wait until that counts as silence."""
    command = shell.command("watch", path, "--run", path.name, "--store", store)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as watcher:

        def kill():
            watcher.kill()
            watcher.wait()
            monkeypatch.setattr(liveness, "SILENT_SECONDS", 0)

        try:
            yield kill
        finally:
            watcher.kill()
