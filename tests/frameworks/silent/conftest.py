import pytest

from tests.frameworks.silent.jobs import Job


@pytest.fixture(params=["module", "light"])
def job(request, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    return Job(tmp_path, request.param)
