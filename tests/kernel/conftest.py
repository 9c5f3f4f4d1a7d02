import os
import shlex
from collections.abc import Iterator
from contextlib import nullcontext

import pytest

from dumpline.kernel import paths
from tests.kernel.driver import driven_kernel

# scripts/check-arm sets this to a command that runs `driver.c`, which then stands in for the portable kernel.
DRIVER = shlex.split(os.environ.get("KERNEL_DRIVER", ""))


@pytest.fixture(scope="module", params=["avx2", "portable", "numpy"])
def kernel(request: pytest.FixtureRequest) -> Iterator[paths.KernelPath]:
    """Each implementation in turn, which `stats` and `Accumulator` then use too."""
    if request.param == "avx2" and "avx2" not in paths.PATHS:
        pytest.skip("There is no AVX2 kernel on this machine.")
    if request.param not in paths.PATHS:
        pytest.fail("The C kernel isn't built. Install a C compiler, then run: pip install -e .")
    chosen = (
        driven_kernel(DRIVER) if DRIVER and request.param == "portable" else nullcontext(paths.PATHS[request.param])
    )
    with chosen as path, pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "ACTIVE", path)
        yield path
