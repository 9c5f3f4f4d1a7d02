import pytest

import dumpline
from tests.formats.dumps import Rank


@pytest.fixture
def root(tmp_path):
    path = tmp_path / "jobs/job"
    path.mkdir(parents=True)
    return path


@pytest.fixture
def rank(root):
    return Rank(root)


@pytest.fixture
def analyze(root, tmp_path):
    return lambda path=root, **options: dumpline.analyze(path, store=tmp_path / "store", concurrency=1, **options)
