import contextlib
import os

import pytest

import dumpline
from dumpline.server.interface import FOLDER
from dumpline.server.routes import events
from tests.server.rig import served
from tests.shell import EXAMPLE
from tests.web.browser import chromium, visit


@pytest.fixture(scope="module")
def browser():
    if not (FOLDER / "index.html").is_file():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the web interface is not built: make web (needs npm)")
    with chromium() as started:
        yield started


@pytest.fixture
def store(tmp_path):
    dumpline.analyze(EXAMPLE, store=tmp_path / "store", concurrency=1)
    return tmp_path / "store"


@pytest.fixture
def serve(browser, store, monkeypatch):
    """Serves the store for a block, and gives a function that opens the address after the #."""
    monkeypatch.setattr(events, "POLL_SECONDS", 0.05)

    @contextlib.contextmanager
    def serving(**settings):
        with served(store, **settings) as client, contextlib.ExitStack() as pages:

            def open_page(address="", **options):
                return pages.enter_context(visit(browser, f"{client.root}/#/{address}", **options))

            yield open_page

    return serving


@pytest.fixture
def open_page(serve):
    with serve() as opener:
        yield opener
