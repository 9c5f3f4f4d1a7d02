"""Small dumps of a sweep, and the command line in the test's own process."""

import numpy as np
from typer.testing import CliRunner

from dumpline.cli.main import application


def write(root, *names, value=1.0):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".npz"):
            np.savez(root / name, out=np.float32([value, 2]))
        else:
            np.save(root / name, np.float32([value, 2]))
    return root


def write_job(root, rate=0.1, fails_at=None, steps=3):
    """Its loss at a step is `1 / (1 + step)`, until it fails."""
    for step in range(steps):
        loss = np.nan if fails_at is not None and step >= fails_at else 1 / (1 + step)
        folder = write(root / f"rank_0/step_{step}", "out.npy", value=loss)
        np.save(folder / "loss.npy", np.float64(loss))
        np.save(folder / "lr.npy", np.float64(rate * (1 + step)))
    return root


def command(*arguments, status=0):
    done = CliRunner().invoke(application(), list(map(str, arguments)))
    assert done.exit_code == status, done.output
    return done
