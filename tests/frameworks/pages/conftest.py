import pytest

from tests.web.conftest import browser, open_page, serve

__all__ = ["browser", "open_page", "serve"]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"
