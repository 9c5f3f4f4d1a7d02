import itertools

import pytest

import dumpline


@pytest.fixture
def analyze(tmp_path):
    numbers = itertools.count()
    return lambda path, **options: dumpline.analyze(path, store=tmp_path / f"store{next(numbers)}", **options)


@pytest.fixture
def job(tmp_path):
    return tmp_path / "dumps/job"
