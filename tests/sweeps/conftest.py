import pytest


@pytest.fixture(autouse=True)
def _own_store(_isolated, tmp_path, monkeypatch):
    monkeypatch.setenv("DUMPLINE_STORE", str(tmp_path / "store"))
