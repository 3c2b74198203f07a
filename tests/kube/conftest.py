import pytest

from tests.kube.kubeconfigs import Kubeconfigs


@pytest.fixture
def configs(control_plane, tmp_path, monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return Kubeconfigs(control_plane, tmp_path, monkeypatch)
