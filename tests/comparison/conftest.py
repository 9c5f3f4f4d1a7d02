import pytest

import dumpline
from tests.comparison.networks import train


@pytest.fixture
def stored(tmp_path):
    def analyzed(folder):
        return dumpline.analyze(folder, store=tmp_path / "store", concurrency=1)

    return analyzed


@pytest.fixture
def trained(tmp_path, stored):
    def run(name, **changes):
        train(tmp_path / name, **changes)
        return stored(tmp_path / name)

    return run
