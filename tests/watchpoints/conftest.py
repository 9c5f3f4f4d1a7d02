import pytest

import dumpline
from tests.watchpoints.job import write_job, write_watchpoints


@pytest.fixture(scope="package")
def watched(tmp_path_factory):
    """A dump, a watchpoint file, and the run that had those watchpoints from the start. None may be changed."""
    folder = tmp_path_factory.mktemp("watched")
    dump, file = write_job(folder / "job"), write_watchpoints(folder / "watch.json")
    return dump, file, dumpline.analyze(dump, watchpoints=file, store=folder / "store")
