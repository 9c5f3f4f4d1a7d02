import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import dumpline
from tests.graph.test_stored_runs import write_stages
from tests.server.rig import served
from tests.shell import EXAMPLE
from tests.watchpoints.job import write_job, write_watchpoints


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    options = {"store": folder / "store", "concurrency": 1}
    dumpline.analyze(EXAMPLE, watchpoints="recommended", **options)
    dumpline.analyze(write_job(folder / "job"), watchpoints=write_watchpoints(folder / "watch.json"), **options)
    np.save(write_job(folder / "other") / "rank_0/step_1/hidden.npy", np.float32([1, 2, 3, 9]))
    dumpline.analyze(folder / "other", **options)

    step = folder / "types/step_0"
    step.mkdir(parents=True)
    for name, values in {
        "wide": np.arange(120_000, dtype=np.int64).reshape(3, -1) + 2**60,
        "complex": np.complex64([1 + 2j, complex(np.nan, -np.inf)]),
        "flags": np.array([True, False]),
        "gone": np.ones(2),
    }.items():
        np.save(step / f"{name}.npy", values)
    save_file({"brain": np.array([1.5, np.inf, -np.inf, np.nan], ml_dtypes.bfloat16)}, step / "half.safetensors")
    dumpline.analyze(step.parent, run="types & 100%?", **options)
    (step / "gone.npy").unlink()

    write_stages(folder / "ir")
    dumpline.analyze(folder / "ir", **options)
    return folder / "store"


@pytest.fixture(scope="package")
def client(store):
    """For tests that change nothing."""
    with served(store) as client:
        yield client
