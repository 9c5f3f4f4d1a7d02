from collections.abc import Iterator

import pytest

from dumpline.kernel import paths


@pytest.fixture(scope="module", params=["avx2", "portable", "numpy"])
def kernel(request: pytest.FixtureRequest) -> Iterator[paths.KernelPath]:
    """Each implementation in turn, which `stats` and `Accumulator` then use too."""
    if request.param == "avx2" and "avx2" not in paths.PATHS:
        pytest.skip("There is no AVX2 kernel on this machine.")
    if request.param not in paths.PATHS:
        pytest.fail("The C kernel isn't built. Install a C compiler, then run: pip install -e .")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "ACTIVE", paths.PATHS[request.param])
        yield paths.ACTIVE
