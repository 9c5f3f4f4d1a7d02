import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.servers", "tests.webhook"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """The files that take longest begin first, so that no process is left to finish one alone."""
    items.sort(key=lambda item: item.path.parent.name not in ("tiles", "web"))


def pytest_collection_finish():
    """Each full collection would search all modules and tests again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _isolated(monkeypatch):
    """No test sees the developer's own store or broker."""
    for name in [name for name in os.environ if name.startswith("DUMPLINE_") and name != "DUMPLINE_KERNEL"]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def corpus():
    """Real dumps with known answers, which are kept beside the checkout and not in it."""
    path = Path(__file__).resolve().parent.parent / "shared/corpus"
    if not path.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the corpus of real dumps is not at {path}")
    return path.resolve()
